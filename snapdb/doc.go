// Package snapdb reads the files in an etcd member's snap directory: raft
// snapshots with their v2 store, and the bbolt backend, whether live, pending
// as a .snap.db or saved as a backup. It never writes.
//
// The backend is read with pread and checked at every step, because the bbolt
// library trusts its pages: on damage it panics in a goroutine of its own, or
// faults on its memory map. The file is an array of pages, all little-endian:
//
//	page    = id:8 flags:2 count:2 overflow:4, then by flags:
//	meta    = magic:4 version:4 pageSize:4 flags:4 root:8 sequence:8
//	          freelist:8 highWater:8 txid:8 fnv64a:8
//	branch  = count x (pos:4 keySize:4 child:8)
//	leaf    = count x (flags:4 pos:4 keySize:4 valueSize:4)
//	bucket  = a leaf value: root:8 sequence:8, then a leaf page if root is 0
//
// An element's pos is the distance from the element to its key, and its value
// follows the key. A page continues over "overflow" further pages. Pages 0 and
// 1 are meta pages, and the valid one with the higher txid is in force. Nothing
// else has a checksum.
package snapdb
