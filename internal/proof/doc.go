// Package proof answers one question: is this db the state that these files describe?
// Every "ok", "sound" and "proved" that the tool prints is a [Verdict] from here.
//
// [Read] gathers the evidence: every page of the member's db, its log, and each source.
// [Evidence.Check] then holds a db against that, with a [Witness] from whoever proposes
// the db. The witness says which revision each entry made. The checker tests that as it
// goes forward through the log once. It does no search, and imports none. What the
// witness leaves out, and the pages do not show, is lost.
//
// A db is proved when all of these hold:
//
//	rows.go      Each row has a stored copy, or is what an entry of the log must have
//	             written. No copy and no entry contradicts it.
//	entries.go   Each entry did what the keys, leases, auth and alarms before it demand.
//	refusals.go  An entry with no row was refused only if the files leave a reason for that.
//	denied.go    One that lacks its lease or its rights was refused only if the revisions around it leave room for that.
//	holes.go     Every revision is accounted for, by pages that list all its rows, or by
//	             entries whose outcome leaves no choice (firm.go).
//	mark.go      Each key that a compaction left is shown to have been live at the mark,
//	             and each other key that some page has is shown to have been gone.
//	small.go     Leases, users, roles and alarms follow from a whole copy and the log,
//	             and agree with every other copy that the log joins to the db, or that is otherwise
//	             shown to be of their time (unjoined.go). So do the members (members.go).
//	alarms.go    Each alarm is as the last entry that names it left it.
//	accounts.go  Each role of a user exists. So does each user who logs in, and auth is as the log shows it in use.
//	back.go      A later copy shows a past moment's only where no entry between the two names them, or something else shows the lease or the alarm.
//	ahead.go     Where 3.4 stored those ahead of its index, a past moment has none that are later,
//	             and no replayed entry owes its outcome to them.
//	later.go     A source that has gone on has the db's keys that no entry since names, and no older key that the db lacks.
//	lag.go       The entries between the db and a peer make each revision that only one of them has.
//	catchup.go   Run on the earlier of the db and a source, the entries between them give the later one's revision, keys and small rows.
//	numbering.go No client has seen the log's writes at higher revisions.
//	repeats.go   The db's last two commits are as far apart as the entries between them.
//	tail.go      A start does with each entry beyond the db what its client was told.
//	sequel.go    A past moment leads on to the member's db and to later sources, with nothing contradicted on the way.
//	tie.go       A backup that stands in for the db, or for one of its small buckets, shows a request of the term that it is in.
//	saved.go     A repo's replay makes the revisions that its savers saw.
//	end.go       No acknowledged write can be elsewhere: on another voter (peers.go), or in a source (lead.go).
//	accused.go   No value rests only on a db that the alarm CORRUPT may be about.
//	givenup.go   The files that a restore gives up do not dispute its source.
//
// bbolt has no checksums, so some things have to be taken on trust. These are all of them:
//
//   - A row with no second copy is as its page has it, if etcd can have given it its numbers. Whole sectors of zeros count against
//     it, unless clients have stored so many runs of zeros that chance explains them.
//     A log other than the member's own is a second copy only of keys and their values, up to the last row that it made (older.go), unless a restore overwrites it.
//   - An intact tree that nothing contradicts has every row. A free leaf that neither a
//     commit nor the log ties to this history does not count against it, nor does one that has lost its parent and may be from before the mark.
//   - Below the mark, where a purged log leaves open what some entries did, the tree is
//     compared with those only as far as the witness places them. From the first write that surely
//     ran on, each row must still have a key, a value and a lease that the log puts.
//   - A delete at the mark is of a key that was there, if a purged log does not show all keys of its range or its lease.
//   - A member's row is right if the log, or a snapshot up to the first that the log goes on from, ever gave it those values,
//     and no later move that etcd surely accepted. Only its peer URLs and its removal are held to a source, and only from 3.6 on.
//     Before that etcd does not read the rows, and a name, a client URL or a removal there is as its page has it.
//     So is a downgrade flag from before the log, and with no snapshot left, the peer URLs of a member from before the log.
//   - Two keys, or two values, with the same hash of 64 bits are the same. Each process has other hashes.
//   - The dates that package pages gives to a page, and its word that two leaves are neighbours, unless the first has a row that was compacted away.
//   - Where the log has no txn that both puts and deletes, a stored put is all that its revision wrote.
//     That serves only to show that a missing key was never deleted.
//   - A hash that 3.4 made is held to the logged passwords only if the user surely has one of those.
//   - A user or a permission that is older than the log is as its page has it, unless that forbids a put that surely ran
//     on 3.6 or later, with no alarm in the log. A change to a user does not show the user to have been there.
//   - Also as their pages have them: a password hash from before the log, an auth revision that refuses no logged write,
//     auth that is off where no user both logs in and then sends an entry,
//     and auth that is on where the log names a user or does not have each of the db's last three puts just once (accounts.go).
//   - A lease from before the log may be missing if no live key has it and no logged put needs it. That is how
//     the files look once an operator has deleted the keys of a lost lease.
//   - Two dbs at different entries have decided the entries between them alike, if those can lead to the later one's revision, keys, leases, users and roles.
//   - A db may be compacted further than a later source, which costs only history. Package cluster compares the marks.
//   - Keys of the v2 API are as the member's own snapshot and log have them, and are not compared between members.
//     Where those two leave a gap, there are none unless some file, damaged or not, shows one (package apply).
//   - A lease may have no remaining TTL, and then lasts its whole TTL again. One that it has is right if any logged checkpoint has it, or the log may lack both its grant and a checkpoint that 3.6 or later stored (checkpoints.go).
//   - An entry beyond the db that reads at a revision finds it, if the entries before it can have made that many.
//     Releases agree there on passwords, on an alarm of no type, and on leases with negative IDs.
//   - A TTL that is above its grant's, up to [model.MaxMinimumTTL], was raised by etcd, unless the same run gave a lease a shorter one.
//   - A source is of this history if it has the cluster's members, has a write in common
//     with the member's files, and contradicts them nowhere (source.go). One that contradicts
//     them is of another only if neither its log nor its rows show a common past. With other IDs, or from before
//     a restore, it contradicts only the rows of that past (overlap.go). With other IDs, it outdates only a backup.
//   - The old files of a member that the user replaces are bad, and the snapshot of a sole endpoint is right.
//   - A backup that lies inside a data dir is no evidence until the user names it. What cannot be read of a backup is none either,
//     unless the backup is found in a folder, and by its time may have the newest state (package state).
//   - Of a folder's compressed backups, the nearest speak for the rest. In a repo, so do a timeline's first base, the next, and the last stretch of log before a base, where the user has their keys (package repo).
//   - Of a repo's timelines, the one that clients wrote to last is the cluster's. An edit by this tool is such a write, also once it is undone.
//     In a timeline that was not current, a write that no saver saw come may be dated as early as the save before it (package repo).
//   - A member that is rolled back starts anew, and so in a new term. A backup from the term that the log begins in may fill a small bucket untied.
//   - A backup of another term than the log has at its index, and with none of the log's puts, may differ in any row that the log names.
//   - After a restore, a backup that has none of the writes since, and no later revision, is from before the restore.
//   - Once etcd has run on a restored db, a row that the log makes again was put by a client both before and after the restore.
//   - Entries that others have replaced in a log were never acknowledged, though --force-new-cluster can replace such a one.
//   - In a cluster, entries that etcd has cut off a log come back from a leader, unless others have taken their place (cut.go).
//   - A row that has the key and value of exactly one logged put was made by that put, and not by the same one in an abandoned history.
//   - If a txn's compare holds for a key's revision, its client had read that revision.
//   - An entry that left no trace did nothing, if what would decide that is older than the log or the mark: a key, a lease,
//     or an alarm or a login that no put under the same auth and alarms vouches for (refusals.go). On 3.4 no put does.
//   - Where package model cannot tell whether auth or an alarm let a request through,
//     etcd's own applier can, and the witness reports it truly.
//   - Without the files of both members, no txn in a lag has failed on a read.
//   - Where no file has a write or a stamp for some time, the cluster wrote nothing then (package state).
//   - A follower may lag behind its sources. Package cluster finds a quorum that lacks a committed entry, and a member that missed a restore.
//   - A log that ends after a whole record has every entry, unless some file shows a later one.
//   - A full last segment is the log's last, if the db is as etcd left it within that segment.
//   - A last record that has a sector of zeros is a write that never finished, as etcd takes it,
//     unless its CRC shows that only its length or one bit is wrong.
package proof
