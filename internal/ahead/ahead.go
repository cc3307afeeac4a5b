// Package ahead lets one core read and decode while another uses the results.
package ahead

import (
	"iter"
	"sync"
)

const (
	batchSize = 256
	// batchesAhead bounds what is held and not yet used.
	batchesAhead = 4
)

// Of runs a sequence in a goroutine of its own. Its items must stay valid after the next is
// made. The sequence has ended by the time that a loop over the result does.
func Of[T any](items iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		batches, done := make(chan []T, batchesAhead), make(chan struct{})
		var failure error
		var producer sync.WaitGroup
		producer.Go(func() { failure = produce(items, batches, done) })
		defer producer.Wait()
		defer close(done)
		for batch := range batches {
			for _, item := range batch {
				if !yield(item, nil) {
					return
				}
			}
		}
		if producer.Wait(); failure != nil {
			yield(*new(T), failure)
		}
	}
}

func produce[T any](items iter.Seq2[T, error], batches chan<- []T, done <-chan struct{}) error {
	defer close(batches)
	var batch []T
	send := func() bool {
		select {
		case batches <- batch:
			batch = make([]T, 0, batchSize)
			return true
		case <-done:
			return false
		}
	}
	for item, err := range items {
		if err != nil {
			send()
			return err
		}
		batch = append(batch, item)
		if len(batch) == batchSize && !send() {
			return nil
		}
	}
	send()
	return nil
}
