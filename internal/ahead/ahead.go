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

// Map works on up to width items at once, and yields the results in order. All work has ended by the time that a loop over them does.
func Map[In, Out any](items iter.Seq[In], width int, work func(In) Out) iter.Seq[Out] {
	return func(yield func(Out) bool) {
		var workers sync.WaitGroup
		defer workers.Wait()
		var pending []chan Out
		for item := range items {
			result := make(chan Out, 1)
			workers.Go(func() { result <- work(item) })
			if pending = append(pending, result); len(pending) < width {
				continue
			}
			if !yield(<-pending[0]) {
				return
			}
			pending = pending[1:]
		}
		for _, result := range pending {
			if !yield(<-result) {
				return
			}
		}
	}
}
