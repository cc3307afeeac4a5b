// Package wal reads etcd's write-ahead log, as written by 3.4 to 3.7. It never
// writes to it, holds one buffer for each segment being read, and goes on past
// damage and blocks that give an I/O error. [Writer] produces the bytes of a new segment.
//
// A log is a directory of segments named <seq>-<index>.wal. A segment is a run
// of frames, ended by a zero length word or by the end of the file:
//
//	+---------------------+--------------------+---------------+
//	| length word, 8 B LE | record (protobuf)  | 0-7 B padding |
//	+---------------------+--------------------+---------------+
//	  bits 0-55: size of the record
//	  top byte:  0x80|padding, or 0 when there is none
//
//	record = {1: type, 2: crc, 3: data}
//
// The CRC is CRC-32C, rolled over the data of every record since the log began.
// It covers neither the length word, the type nor the padding. Each segment
// opens with a record that carries the running value, so segments can be
// checked independently and joined afterwards.
//
// Three levels have their own nouns. A [Record] is one frame; [Scanner] yields
// them. An [Entry] is a raft entry inside a record. A [Log] is what the records
// add up to: an entry replaces all earlier ones at or above its index, the last
// HardState wins, and a snapshot from the leader lets the index jump.
package wal
