package supervisor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/launch"
)

const gatesFlag = "feature-gates"

// versionInImage has an image up to its version, and what follows that but for a digest.
var versionInImage = regexp.MustCompile(`^([^@]*:v?)\d+\.\d+\.\d+([^@:/]*)(?:@.*)?$`)

// Retarget returns etcd's manifest with the image, the flags and the probes of another release, and a phrase for each change.
// The target is as the user gave it: a patch, or an image.
func Retarget(found *launch.Found, target string) (content []byte, changes []string, err error) {
	parsed, err := release.ParseTarget(target)
	if err != nil {
		return nil, nil, err
	}
	image, parts := target, versionInImage.FindStringSubmatch(found.Config.Image)
	present, _ := release.ParseTarget(found.Config.Image)
	switch isImage := strings.Contains(target, ":"); {
	case isImage:
	case parsed.Bare && present.Series() == parsed.Series():
		image, parsed = found.Config.Image, present
	case parsed.Bare:
		return nil, nil, fmt.Errorf("the pod's image needs an exact release: give a patch of %s that your registry has, or a whole image", parsed)
	case parts == nil:
		return nil, nil, fmt.Errorf("the pod's image, %s, has no version to change: give the whole image as the target", found.Config.Image)
	default:
		image = parts[1] + parsed.Version.String() + parts[2]
	}
	if content, err = launch.ReadFile(found.Manifest); err != nil {
		return nil, nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return nil, nil, err
	}
	r := &retargeting{target: parsed.Version}
	containers := field(document.Content[0], "spec", "containers").Content
	i := slices.IndexFunc(containers, func(c *yaml.Node) bool { return field(c, "image").Value == found.Config.Image })
	if i < 0 {
		return nil, nil, errors.New("the manifest is not in a form that can be rewritten")
	}
	r.change(containers[i], image)
	if len(r.changes) == 0 {
		return content, nil, nil
	}
	var rewritten bytes.Buffer
	encoder := yaml.NewEncoder(&rewritten)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(&document), encoder.Close())
	return rewritten.Bytes(), r.changes, err
}

// field returns an empty node for one that is absent.
func field(node *yaml.Node, path ...string) *yaml.Node {
	for i := 0; len(path) > 0 && i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == path[0] {
			return field(node.Content[i+1], path[1:]...)
		}
	}
	if len(path) > 0 {
		return &yaml.Node{}
	}
	return node
}

type retargeting struct {
	target  release.Version
	changes []string
}

func (r *retargeting) change(container *yaml.Node, image string) {
	r.set(field(container, "image"), image)
	for _, list := range []string{"command", "args"} {
		words := field(container, list)
		words.Content = r.flagsOf(words.Content)
	}
	for _, probe := range []struct{ name, health string }{
		{"livenessProbe", "/health?exclude=NOSPACE&serializable=true"}, {"readinessProbe", "/health"}, {"startupProbe", "/health?serializable=false"},
	} {
		if path := field(container, probe.name, "httpGet", "path"); release.IsLivezProbe(path.Value) && !r.target.AtLeast(release.FirstWithLivez(r.target)) {
			r.set(path, probe.health)
		}
	}
}

func (r *retargeting) set(node *yaml.Node, value string) {
	if node.Value != value {
		r.changes = append(r.changes, node.Value+" becomes "+value)
		node.Value = value
	}
}

// flagsOf leaves a flag that no release has, for the check to name.
func (r *retargeting) flagsOf(words []*yaml.Node) (kept []*yaml.Node) {
	for len(words) > 0 {
		own := words[:1]
		name, value, hasValue := strings.Cut(strings.TrimLeft(own[0].Value, "-"), "=")
		kind, isKnown := release.KindOfFlag(name)
		isFlag := isKnown && strings.HasPrefix(own[0].Value, "-")
		if takesNext := kind != release.BoolFlag && kind != release.IgnoredFlag; isFlag && !hasValue && takesNext && len(words) > 1 {
			own, value = words[:2], words[1].Value
		}
		words = words[len(own):]
		others, fits := r.translate(name, cmp.Or(value, "true"))
		if !isFlag || fits {
			kept = append(kept, own...)
			continue
		}
		for _, other := range others {
			kept = append(kept, &yaml.Node{Kind: yaml.ScalarNode, Value: other})
		}
		if len(others) == 0 {
			r.changes = append(r.changes, "--"+name+" goes, as the target lacks it")
		} else {
			r.changes = append(r.changes, "--"+name+" becomes "+strings.Join(others, " "))
		}
	}
	return kept
}

// translate returns what the target has in place of a flag, or that it takes the flag as it is.
func (r *retargeting) translate(name, value string) (others []string, fits bool) {
	if name == "v2-deprecation" {
		return nil, release.HasFlag(r.target, name+"="+value)
	}
	if name != gatesFlag {
		return r.respell(name, value), release.HasFlag(r.target, name)
	}
	var gates []string
	pairs := strings.Split(value, ",")
	for _, pair := range pairs {
		gate, setting, _ := strings.Cut(strings.TrimSpace(pair), "=")
		if release.HasFlag(r.target, gatesFlag+"="+gate) {
			gates = append(gates, pair)
		} else {
			others = append(others, r.respell(gatesFlag+"="+gate, setting)...)
		}
	}
	if len(gates) > 0 {
		others = append(others, "--"+gatesFlag+"="+strings.Join(gates, ","))
	}
	return others, len(gates) == len(pairs)
}

func (r *retargeting) respell(name, value string) []string {
	if other := release.OtherSpelling(name); release.HasFlag(r.target, other) {
		return []string{"--" + other + "=" + value}
	}
	return nil
}
