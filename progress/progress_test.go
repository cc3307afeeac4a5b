package progress_test

import (
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/progress"
)

func TestPhasesBesideTheCountOfBytes(t *testing.T) {
	var handled int64
	var phases []progress.Phase
	ctx := progress.With(t.Context(), func(bytes int64) { handled = bytes })
	ctx = progress.Watch(ctx, func(p progress.Phase) { phases = append(phases, p) })
	add := func(bytes int64) {
		if err := progress.Add(ctx, bytes); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(what string, want ...progress.Phase) {
		t.Helper()
		if !slices.Equal(phases, want) {
			t.Errorf("%s: the phases are %v, want %v", what, phases, want)
		}
		phases = nil
	}
	at := func(name string, percent int) progress.Phase { return progress.Phase{Name: name, Percent: percent} }

	add(500)
	expect("outside a pass")

	end := progress.Begin(ctx, "db", 1000)
	add(250)
	add(1)
	add(2000)
	end()
	expect("a pass that reads more than it announced", at("db", 0), at("db", 25), at("db", 99), progress.Phase{})

	endDB, endLog := progress.Begin(ctx, "db", 300), progress.Begin(ctx, "log", 700)
	add(500)
	endDB()
	add(400)
	endLog()
	expect("two side by side", at("db", 0), at("db", 50), at("log", 50), at("log", 90), progress.Phase{})

	endDB = progress.Begin(ctx, "db", 100)
	add(50)
	endLog = progress.Begin(ctx, "log", 100)
	add(70)
	endLog()
	endDB()
	expect("one that joins late", at("db", 0), at("db", 50), at("db", 60), progress.Phase{})

	end = progress.Begin(ctx, "pipe", 0)
	add(100)
	end()
	expect("no total", at("pipe", 0), progress.Phase{})

	if handled != 3871 {
		t.Errorf("the callback of With saw %d bytes", handled)
	}
}
