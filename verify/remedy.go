package verify

import "github.com/etcdmend/etcdmend/datadir"

const replaceMember = "If the rest of the cluster has quorum, replace this member: " +
	"`etcdctl member remove`, move the data dir aside, `etcdctl member add`."

func (c *checker) adviseOnDamage(f *Finding) {
	if c.Form != datadir.Directory {
		f.Remedy = "Use another copy of this file, and keep this one."
		return
	}
	f.Remedy = "Copy the data dir before you start etcd on it. " + replaceMember + " Otherwise restore a backup."
}
