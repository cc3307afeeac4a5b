// Package supervisor stops and starts this host's etcd, and the Kubernetes servers beside it, through
// what runs them: the kubelet for a static pod, and systemd for a unit.
//
// A pod is stopped by moving its manifest to [launch.StoppedFolder]. Each call is safe to repeat.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/launch"
)

// Kind is what runs a service.
type Kind string

// The kinds.
const (
	Pod  Kind = "pod"
	Unit Kind = "unit"
)

// Service is etcd, or one of its clients.
type Service struct {
	Kind Kind `json:"kind"`
	// Name has no ".yaml" or ".service".
	Name string `json:"name"`
	// WasOn is set if its supervisor was running it, or trying to.
	WasOn bool `json:"was_on"`
}

// clients would go on with caches from after the moment that is restored.
var clients = []string{"kube-controller-manager", "kube-scheduler", "kube-apiserver"}

// serviceName holds a memo, which etcd's user can write, to the services that this package stops.
var serviceName = regexp.MustCompile(`^(etcd[\w@.-]*|` + strings.Join(clients, "|") + `)$`)

// IsEtcd tells it from a client.
func (s Service) IsEtcd() bool { return strings.HasPrefix(s.Name, "etcd") }

// IsAPIServer tells that from the other clients.
func (s Service) IsAPIServer() bool { return s.Name == "kube-apiserver" }

func (s Service) String() string {
	if s.Kind == Pod {
		return "the static pod " + s.Name
	}
	return "the unit " + s.unit()
}

func (s Service) unit() string     { return s.Name + ".service" }
func (s Service) manifest() string { return filepath.Join(launch.ManifestFolder(), s.Name+".yaml") }
func (s Service) aside() string    { return filepath.Join(launch.StoppedFolder(), s.Name+".yaml") }

// ErrUnsupervised is an etcd that is started in some other way.
var ErrUnsupervised = errors.New("neither a static pod of kubeadm nor a systemd unit runs it")

// Etcd returns the service of an etcd, which may be nil.
func Etcd(ctx context.Context, found *launch.Found) (s Service, err error) {
	switch {
	case found != nil && found.Manifest != "":
		s = Service{Kind: Pod, Name: "etcd"}
	case found != nil && found.Unit != "":
		s = Service{Kind: Unit, Name: strings.TrimSuffix(found.Unit, ".service")}
	default:
		return s, ErrUnsupervised
	}
	s.WasOn, err = s.IsOn(ctx)
	return s, err
}

// Clients returns the API server and the controllers that this host runs.
func Clients(ctx context.Context) (running []Service) {
	for _, name := range clients {
		for _, kind := range []Kind{Pod, Unit} {
			s := Service{Kind: kind, Name: name}
			if s.WasOn, _ = s.IsOn(ctx); s.WasOn { // a host without systemd has no unit
				running = append(running, s)
			}
		}
	}
	return running
}

// IsOn reports whether its supervisor is running it, or trying to.
func (s Service) IsOn(ctx context.Context) (bool, error) {
	if s.Kind == Pod {
		return durable.Exists(s.manifest()), nil
	}
	state, err := systemctl(ctx, "show", "--property=ActiveState", "--value", s.unit())
	return state == "active" || state == "activating" || state == "reloading", err
}

// MayRun reports a client's pod whose process has yet to end. For etcd, the locks on its files tell.
func (s Service) MayRun() bool { return s.Kind == Pod && !s.IsEtcd() && launch.IsRunning(s.Name) }

// Host makes the changes, and tells its hook of each.
type Host struct{ writer durable.Writer }

// NewHost takes a hook, which may be nil.
func NewHost(hook job.Hook) Host { return Host{durable.Writer{Hook: hook}} }

// Stop does not wait for a pod to end.
func (h Host) Stop(ctx context.Context, s Service) error {
	switch {
	case !serviceName.MatchString(s.Name):
		return fmt.Errorf("%.40q is neither etcd nor a server of Kubernetes", s.Name)
	case s.Kind == Unit:
		return h.order(ctx, "stop", s.unit())
	case !durable.Exists(s.manifest()):
		return nil
	}
	if err := h.writer.Mkdir(launch.StoppedFolder(), durable.User(0)); err != nil {
		return err
	}
	return h.move(s.manifest(), s.aside())
}

// Start does not wait either, as a member is not ready until the others run.
func (h Host) Start(ctx context.Context, s Service) error {
	switch {
	case !serviceName.MatchString(s.Name):
		return fmt.Errorf("%.40q is neither etcd nor a server of Kubernetes", s.Name)
	case s.Kind == Unit:
		_, _ = systemctl(ctx, "reset-failed", s.unit()) // it fails for a unit that has not
		return h.order(ctx, "start", "--no-block", s.unit())
	case durable.Exists(s.manifest()): // an earlier run has put it back, or somebody has put a newer one there
		return nil
	}
	return h.move(s.aside(), s.manifest())
}

// RestartKubelet makes it list everything again. It does nothing on a host that runs none.
func (h Host) RestartKubelet(ctx context.Context) error {
	kubelet := Service{Kind: Unit, Name: "kubelet"}
	if isOn, _ := kubelet.IsOn(ctx); !isOn { // as in Clients
		return nil
	}
	return h.order(ctx, "restart", kubelet.unit())
}

func (h Host) move(from, to string) error {
	if err := h.writer.Rename(from, to); err != nil {
		return err
	}
	return h.writer.SyncDir(filepath.Dir(from))
}

func (h Host) order(ctx context.Context, args ...string) error {
	return h.writer.Do("systemctl "+args[0], args[len(args)-1], func() error {
		_, err := systemctl(ctx, args...)
		return err
	})
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "systemctl", append([]string{"--no-ask-password"}, args...)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("systemctl says: %s", strings.TrimSpace(string(failed.Stderr)))
	}
	return strings.TrimSpace(string(output)), err
}
