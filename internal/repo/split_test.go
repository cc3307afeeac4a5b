package repo

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
)

func TestValueThatHoldsAChunkDoesNotSplitAPack(t *testing.T) {
	sealed := func(first uint64, body []byte) []byte {
		content := fmt.Appendf(nil, "etcdmend-repo 2 %064x\n{\"name\":\"000001/log/%016x\"}\n%s", 0, first, body)
		sum := sha256.Sum256(content)
		return append(content, sum[:]...)
	}
	inner := sealed(9, nil)
	want := [][]byte{sealed(1, slices.Concat(inner, inner)), sealed(2, nil), sealed(3, inner)}
	got := split(chunk{sealed: slices.Concat(want...)})
	if !slices.EqualFunc(got, want, func(c chunk, content []byte) bool { return bytes.Equal(c.sealed, content) }) {
		t.Errorf("got %d chunks", len(got))
	}
}
