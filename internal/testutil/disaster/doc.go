// Package disaster makes damaged etcd members whose true state is known, so that
// tests can judge what repair and recover make of them.
//
// A [Life] is one seeded run of a real server, as production leaves it. A [Scene]
// is a copy of its files after one disaster: a power cut, a fault of the disk,
// an operator's mistakes, a loss after a restore, or a member that fell behind.
// The oracle is the state that clients last saw.
//
// Lives are expensive, so [SeedsPerLife] seeds share one. A seed fixes every
// choice, but etcd's timing and request IDs differ from run to run, and with them
// the page that a row lands in. Keep the files of a scene to study it.
//
// A disaster is set aside, and another drawn, only if no file shows it. The type
// sight has the rule.
package disaster

import "github.com/etcdmend/etcdmend/internal/testutil/etcdtest"

var must = etcdtest.Must
