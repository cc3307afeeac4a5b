package timeline_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

func (h *history) judgeIn(ctx context.Context) proof.Verdict {
	m := h.open(0).WithContext(ctx)
	e, err := proof.Read(m, proof.Options{})
	must(h.t, err)
	verdict, err := timeline.Check(e, m.Backend, proof.Claim{DB: m.Backend, Goal: proof.Goal{KeysOnly: true}, Witness: proof.Witness{Tree: m.Backend.DB.Meta.Root}})
	must(h.t, errors.Join(err, e.Close(), m.Close()))
	return verdict
}

func TestRememberedWitnessChangesNoVerdict(t *testing.T) {
	ctx := timeline.Remember(t.Context())
	// These have one member ID, and the longer log's outcomes are false for the shorter.
	longer, shorter := kubernetesHistory(t, 2*logLength), kubernetesHistory(t, logLength)
	for _, c := range []*clients{longer, longer, shorter, shorter} {
		if verdict := c.judgeIn(ctx); verdict.Proof() != proof.Proved {
			t.Fatal(verdict.Sentences())
		}
	}
	db, err := os.ReadFile(shorter.dbPath())
	must(t, err)
	must(t, os.WriteFile(shorter.dbPath(), bytes.ReplaceAll(db, []byte("compacted"), []byte("compaCted")), 0o600))
	if verdict := shorter.judgeIn(ctx); !verdict.Has(proof.RowDiffers) {
		t.Errorf("got %q, want the changed value below the mark", verdict.Sentences())
	}
}
