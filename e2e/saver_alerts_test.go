//go:build promtool

package e2e

import (
	"os"
	"os/exec"
	"testing"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	if output, err := exec.Command(os.Getenv("PROMTOOL"), "test", "rules", "../packaging/testdata/alerts_test.yml").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
