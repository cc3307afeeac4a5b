package supervisor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/change/supervisor"
	"github.com/etcdmend/etcdmend/launch"
)

const manifest = `apiVersion: v1
kind: Pod
spec:
  containers:
  - name: etcd
    # pinned by the platform team
    image: %s
    command: [etcd, --data-dir=/var/lib/etcd, %s]
`

func TestRetarget(t *testing.T) {
	const image = "registry.example:5000/etcd:3.6.4-0"
	for _, test := range []struct{ image, flags, target, want string }{
		{image, "--name=a", "3.5.21", "image: registry.example:5000/etcd:3.5.21-0\n"},
		{image, "--name=a", "3.5.21", "# pinned by the platform team"},
		{"etcd:v3.6.4@sha256:abc", "--name=a", "3.5.21", "image: etcd:v3.5.21\n"},
		{image, "--name=a", "mirror/etcd:3.5.21-1", "image: mirror/etcd:3.5.21-1\n"},
		{image, "--name=a", "3.6", "image: " + image},
		{image, "--name=a", "3.5", "needs an exact release"},
		{"etcd:latest", "--name=a", "3.5.21", "has no version to change"},
		{image, "--feature-gates=InitialCorruptCheck=true", "3.5.21", "/etcd, --experimental-initial-corrupt-check=true]"},
		{image, "--watch-progress-notify-interval, 5s, --name, a", "3.5.21", "/etcd, --experimental-watch-progress-notify-interval=5s, --name, a]"},
		{image, "--no-such-flag", "3.5.21", "--no-such-flag]"},
	} {
		root := t.TempDir()
		t.Setenv(launch.RootVariable, root)
		if err := os.MkdirAll(launch.ManifestFolder(), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(launch.ManifestFolder(), "etcd.yaml"), fmt.Appendf(nil, manifest, test.image, test.flags), 0o600); err != nil {
			t.Fatal(err)
		}
		found, err := launch.Find()
		if err != nil {
			t.Fatal(err)
		}
		content, _, err := supervisor.Retarget(found, test.target)
		if got := fmt.Sprint(string(content), err); !strings.Contains(got, test.want) {
			t.Errorf("%+v gave\n%s", test, got)
		}
	}
}
