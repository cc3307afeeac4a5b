package main

import (
	"fmt"
)

// row is one of our commands, beside the peer that does the same job.
type row struct {
	name     string
	ours     command
	peerName string
	peer     command
}

func rows(t tools, d dataset) []row {
	ours := func(args ...string) command { return command{args: append([]string{t.ours}, args...)} }
	peer := func(args ...string) command { return command{args: args} }
	from := fmt.Sprint(d.firstIndex)
	bboltCheck := peer(t.bbolt, "check", d.db(d.copy))
	// No one tool reads all that verify does.
	readEverything := peer("sh", "-c", `"$1" check "$4" && "$2" hashkv "$4" && "$3" -entry-type ConfigChange -start-index "$5" "$6"`,
		"sh", t.bbolt, t.etcdutl, t.dumpLogs, d.db(d.copy), from, d.copy)
	// migrate returns at once if the db is already at its target.
	migrate := peer(t.etcdutl, "migrate", "--data-dir", d.copy, "--target-version", "3.5").after(func() error {
		return peer(t.etcdutl, "migrate", "--data-dir", d.copy, "--target-version", "3.6").quietly()
	})
	defrag := peer(t.etcdutl, "defrag", "--data-dir", d.copy).after(d.freshCopy)
	replay := command{args: []string{"etcd"}, inProcess: d.serveCopy}.after(d.loseDB)
	newRepo := ours("repo", "init", "--no-encryption", "--repo", d.repo()).after(d.freshCopy)
	save := ours("repo", "save", "--repo", d.repo(), d.copy).after(newRepo.quietly)
	downgrade := ours("downgrade", "--target", "3.5", "--yes", d.copy).after(d.freshCopy)
	reclaim := ours("repair", "--reclaim", "--yes", d.copy).after(d.freshCopy)
	const roster = "a=http://127.0.0.1:1,b=http://127.0.0.1:2,c=http://127.0.0.1:3"
	restored := d.copy + "/restored/"
	backUp := ours("recover", "--output", d.recovered(), d.copy).after(d.freshCopy)
	restore := ours("restore", "--from", d.recovered(), "--peer-urls", roster, "--yes", restored+"a", restored+"b", restored+"c").after(backUp.quietly)
	restoreEach := peer("sh", "-ec", `for member in $(echo "$4" | tr , ' '); do "$1" snapshot restore "$2" --data-dir "$3${member%=*}" --initial-cluster "$4" \
		--name "${member%=*}" --initial-advertise-peer-urls "${member#*=}" --bump-revision 1000000000 --mark-compacted; done`,
		"sh", t.etcdutl, d.recovered(), restored, roster).after(backUp.quietly)
	serve := ours("serve", "--kubeconfig", d.copy+".kubeconfig", "--for", "1ms", d.dir)
	serve.readyAt = "serving "
	return []row{
		{"check --target", ours("check", "--target", "3.5", d.dir).exiting(1), "etcdutl migrate", migrate},
		{"verify", ours("verify", d.dir), "bbolt check + hashkv + dump-logs", readEverything},
		{"verify, cold cache", ours("verify", d.dir).after(evict(d.dir)), "bbolt check", bboltCheck.after(evict(d.copy))},
		{"wal entries --kind conf_change", ours("wal", "entries", "--kind", "conf_change", d.dir),
			"etcd-dump-logs -entry-type", peer(t.dumpLogs, "-entry-type", "ConfigChange", "-start-index", from, d.copy)},
		{"wal entries --values -w json", ours("wal", "entries", "--values", "-w", "json", d.dir), "etcd-dump-logs", peer(t.dumpLogs, "-start-index", from, d.copy)},
		{"db hash", ours("db", "hash", d.dir), "etcdutl hashkv", peer(t.etcdutl, "hashkv", d.db(d.copy))},
		{"db dump --values -w json", ours("db", "dump", "--bucket", "key", "--values", "-w", "json", d.dir),
			"etcd-dump-db --decode", peer(t.dumpDB, "iterate-bucket", d.copy, "key", "--decode")},
		{name: "db keys", ours: ours("db", "keys", d.dir)},
		{name: "db stats", ours: ours("db", "stats", d.dir)},
		{name: "diff", ours: ours("diff", d.dir, d.copy)},
		{name: "history --namespace", ours: ours("history", "--namespace", "team-007", d.dir)},
		{name: "history, of a million small keys", ours: ours("history", "--prefix", "/small/", d.manyKeys)},
		{name: "history --summary", ours: ours("history", "--summary", d.dir)},
		{name: "serve, until it is ready", ours: serve},
		{name: "export, of every object", ours: ours("export", "--prefix", "/registry/", "-w", "json", d.dir)},
		{name: "downgrade --yes", ours: downgrade},
		{name: "undo --yes", ours: ours("undo", "--yes", d.copy).after(downgrade.quietly)},
		{name: "snapshot --yes", ours: ours("snapshot", "--yes", d.copy).after(d.freshCopy)},
		{name: "member update --yes", ours: ours("member", "update", "--peer-urls", "m1=http://127.0.0.1:1", "--yes", d.copy).after(d.freshCopy)},
		{name: "db delete --yes", ours: ours("db", "delete", "--prefix", "/registry/events/team-002/", "--yes", d.copy).after(d.freshCopy)},
		{"repair --reclaim --yes", reclaim, "etcdutl defrag", defrag},
		{"repair --yes, of a 100 MB db from its log", ours("repair", "--yes", d.copy).after(d.loseDB), "etcd's own replay", replay},
		{name: "repo save, the first", ours: save},
		{name: "recover, from a repo", ours: ours("recover", "--output", d.recovered(), d.repo()).after(save.quietly)},
		{name: "repair --yes, of lost .snap files", ours: ours("repair", "--yes", d.copy).after(d.loseSnapFiles)},
		{"repair --yes, of one bad leaf", ours("repair", "--yes", d.copy).after(d.zeroLeaf(d.inLog())), "etcdutl defrag", defrag},
		{"restore --yes, to three members", restore, "3 x etcdutl snapshot restore", restoreEach},
		{"recover, of a sound member", backUp, "etcdutl defrag", defrag},
		{"recover --accept-loss, of one bad leaf", ours("recover", "--accept-loss", "--output", d.recovered(), d.copy).after(d.loseRows), "etcdutl defrag", defrag},
		{name: "verify, once compacted", ours: ours("verify", d.copy).after(reclaim.quietly)},
		{name: "verify, of lease revokes", ours: ours("verify", d.revoked)},
	}
}

// evict drops a data dir's files from the page cache, which needs GNU dd but not root.
func evict(dir string) func() error {
	return func() error {
		_, err := output("sh", "-c", `sync; for f in "$1"/member/*/*; do dd if="$f" iflag=nocache count=0 status=none; done`, "sh", dir)
		return err
	}
}
