//go:build !linux

package newfile

// renameNew gives a file a name that must be free. The old name may remain.
func renameNew(from, to string) error { return linkNew(from, to) }
