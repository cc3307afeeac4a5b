package launch

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// pod is the part of a manifest that bears on etcd's start.
type pod struct {
	Kind string
	Spec struct {
		Containers []container
		Volumes    []volume
		Security   security `yaml:"securityContext"`
	}
}

type volume struct {
	Name     string
	HostPath struct{ Path string } `yaml:"hostPath"`
}

type container struct {
	Name, Image   string
	Command, Args []string
	Env           []struct{ Name, Value string }
	Mounts        []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
		SubPath   string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
	Security security `yaml:"securityContext"`
	WorkDir  string   `yaml:"workingDir"`
	Liveness probe    `yaml:"livenessProbe"`
	Startup  probe    `yaml:"startupProbe"`
}

type probe struct {
	HTTP struct{ Path string } `yaml:"httpGet"`
}

type security struct {
	RunAsUser *int `yaml:"runAsUser"`
}

// mount is a folder or file of the container. host is empty unless it is a host path.
type mount struct{ inside, host string }

var variableReference = regexp.MustCompile(`\$\(\w+\)`)

func (c *Config) addPod(content []byte) error {
	var p pod
	if err := yaml.Unmarshal(content, &p); err != nil {
		return err
	}
	if p.Kind != "Pod" {
		return fmt.Errorf("it is a %.40q, not a Pod", p.Kind)
	}
	i := slices.IndexFunc(p.Spec.Containers, func(c container) bool {
		return c.Name == "etcd" || (len(c.Command) > 0 && isEtcd(c.Command[0]))
	})
	if i < 0 {
		return errors.New("the pod has no container that is named etcd, or runs it")
	}
	etcd := p.Spec.Containers[i]
	c.Image, c.workDir = etcd.Image, cmp.Or(etcd.WorkDir, "/")
	c.Probes = []string{etcd.Liveness.HTTP.Path, etcd.Startup.HTTP.Path}
	c.User = cmp.Or(etcd.Security.RunAsUser, p.Spec.Security.RunAsUser, new(0)) // etcd's images run as root
	c.mounts = []mount{{inside: "/"}}
	for _, m := range etcd.Mounts {
		found := mount{inside: path.Clean(m.MountPath)}
		if i := slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == m.Name }); i < 0 {
			c.refuse("Add the volume to the manifest.", "The pod mounts a volume %q, which it does not have. The kubelet rejects it.", m.Name)
		} else if host := p.Spec.Volumes[i].HostPath.Path; host != "" {
			found.host = path.Join(host, m.SubPath)
		}
		c.mounts = append(c.mounts, found)
	}
	return c.addCommand(etcd)
}

func (c *Config) addCommand(etcd container) error {
	values := map[string]string{}
	expand := func(text string) string {
		return variableReference.ReplaceAllStringFunc(text, func(reference string) string { return cmp.Or(values[reference], reference) })
	}
	for _, variable := range etcd.Env {
		value := expand(variable.Value)
		if len(value) > maxFileSize {
			return errors.New("a variable expands to more than 1 MiB")
		}
		values["$("+variable.Name+")"] = value
		c.addVariable(variable.Name, value)
	}
	words := slices.Concat(etcd.Command, etcd.Args)
	switch {
	case len(words) > 0 && isEtcd(words[0]):
		words = words[1:]
	case len(etcd.Command) > 0:
		return fmt.Errorf("the container runs %.40q, not etcd itself, so etcd's flags cannot be read from it", etcd.Command[0])
	}
	for i, word := range words {
		words[i] = expand(word)
	}
	c.addArguments(words)
	return nil
}
