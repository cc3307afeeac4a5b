# Runs as PID 1 in new namespaces, and becomes systemd on a throwaway overlay of this machine's files.
set -eu
scratch=$1
mount --make-rprivate /
mount -t tmpfs tmpfs "$scratch"
cd "$scratch"
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
cd root
for folder in dev run var/lib/kubelet var/lib/containerd var/lib/etcd; do
	mkdir -p $folder
	mount -t tmpfs -o mode=755 tmpfs $folder
done
cp -a /dev/null /dev/zero /dev/urandom /dev/random /dev/tty /dev/full dev/
cp -a /dev/null dev/kmsg
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

# The kubelet would change these for the whole machine, so it gets files that have what it wants.
mount --bind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p run)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "proc/sys/${setting%=*}"
done

hostname "$3"
echo "$3" >etc/hostname
ip link set lo up
ip address add "$2/32" dev lo

# systemd gets none of this machine's units, which would set its clock, modules and more.
rm -rf etc/systemd/system lib/systemd/system lib/systemd/system-generators
mkdir -p etc/systemd/system lib/systemd/system
for target in default sysinit basic shutdown; do
	printf '[Unit]\nDefaultDependencies=no\n' >lib/systemd/system/$target.target
done

mkdir old
pivot_root . old
umount -l /old
mount --make-rshared /
exec env -i container=test /lib/systemd/systemd --log-target=null
