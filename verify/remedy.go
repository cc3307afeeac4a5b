package verify

import "github.com/etcdmend/etcdmend/datadir"

const replaceMember = "If the rest of the cluster has quorum, replace this member: " +
	"`etcdmend member replace`."

const startWhatWroteIt = "Start the etcd that wrote these files. `etcdmend check --etcd BINARY --rehearse` tries that on a copy."

const repairIsSafe = "it changes nothing unless it can prove that nothing is lost."

// adviseOnDamage points at repair only as a thing to try: whether the files hold
// enough to mend the damage is known only once it has looked.
func (c *checker) adviseOnDamage(f *Finding) {
	switch {
	case c.Form == datadir.BackendFile:
		f.Run(append([]string{"recover", "--output", "recovered.db"}, c.Args()...)...)
		f.Remedy = "Use another backup. Failing that, save what is left of this one: " + f.Remedy
	case c.Form != datadir.Directory:
		f.Remedy = "Verify the whole data dir: the rest of it may make up for this."
	case c.Archived():
		f.Remedy = "Unpack the archive, and try `etcdmend repair` on the data dir in it; " + repairIsSafe
	default:
		f.Run(append([]string{"repair"}, c.Args()...)...)
		f.Remedy = "Try `" + f.Remedy + "`; " + repairIsSafe
	}
}
