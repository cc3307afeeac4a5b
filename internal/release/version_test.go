package release

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/version"
)

func TestParseTarget(t *testing.T) {
	newest := Newest(V(5, 0))
	for text, want := range map[string]version.Target{
		"3.5": {Version: newest, Bare: true}, "v3.5": {Version: newest, Bare: true}, "3.5.0": {Version: V(5, 0)}, "v3.5.21": {Version: V(5, 21)}, "3.6.999": {Version: V(6, 999)},
	} {
		got, err := ParseTarget(text)
		if err != nil || got != want || got.String() != strings.TrimPrefix(text, "v") {
			t.Errorf("%q: got %+v and %v, want %+v", text, got, err, want)
		}
	}
}

func TestParseTargetTakesBuildsAndImages(t *testing.T) {
	for text, want := range map[string]string{
		"3.5.15-0": "3.5.15", "v3.5.21-k3s1": "3.5.21", "3.6.0-rc.3": "3.6.0", "3.5.9+build.2": "3.5.9",
		"images.example/etcd:3.5.15-0": "3.5.15", "host:5000/a/etcd:v3.6.4@sha256:0a1b": "3.6.4", "etcd:3.5-debian-12": "3.5",
		"10.0.0.1:5000/hardened-etcd:v3.5.13-k3s1-build20240531": "3.5.13",
	} {
		if got, err := ParseTarget(text); err != nil || got.String() != want {
			t.Errorf("%q: got %v and %v, want %s", text, got, err, want)
		}
	}
}

func TestParseTargetRejects(t *testing.T) {
	for message, texts := range map[string][]string{
		"is not an etcd version": {"", "3", "3.", "3.5.", "3.5.x", "3.5.1.2", " 3.5", "3.5\n", "etcd:latest", "etcd@sha256:0a1b", "host:5000/etcd", "3.99999999999999999999"},
		"is not known":           {"3.3", "3.99.0", "2.5", "4.5"},
	} {
		for _, text := range texts {
			if _, err := ParseTarget(text); err == nil || !strings.Contains(err.Error(), message) {
				t.Errorf("%q: got %v, want %q", text, err, message)
			}
		}
	}
}

func TestOrder(t *testing.T) {
	ascending := []Version{{}, V(0, 0), V(5, 9), V(5, 10), V(10, 0), {Major: 4}}
	for i, v := range ascending {
		for j, w := range ascending {
			if v.After(w) != (i > j) || v.AtLeast(w) != (i >= j) || Max(v, w) != ascending[max(i, j)] {
				t.Errorf("%v and %v are misordered", v, w)
			}
		}
		if v.Decided() != (i > 1) {
			t.Errorf("%v: decided is %v", v, v.Decided())
		}
	}
}

func TestJSON(t *testing.T) {
	for want, version := range map[string]Version{`null`: {}, `"3.5.21"`: V(5, 21)} {
		var back Version
		got, err := json.Marshal(version)
		if err != nil || string(got) != want || json.Unmarshal(got, &back) != nil || back != version {
			t.Errorf("%v: got %s and %v, read back as %v", version, got, err, back)
		}
	}
}
