package object

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdmend/etcdmend/internal/text"
)

// YAML renders decoded JSON in kubectl's layout. The result is safe for a
// terminal, and still parses to the same content.
func YAML(content map[string]any) ([]byte, error) {
	var encoded strings.Builder
	encoder := yaml.NewEncoder(&encoded)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(quoteUnsafe(content)); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	// What is unsafe is by now in double quotes, where Go's escapes are YAML's too.
	var safe bytes.Buffer
	for line := range strings.Lines(encoded.String()) {
		safe.WriteString(text.Line(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return safe.Bytes(), nil
}

// quoted is a string that is written in double quotes.
type quoted string

func (q quoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(q)}, nil
}

func quoteUnsafe(value any) any {
	switch value := value.(type) {
	case map[string]any:
		members := make(map[any]any, len(value))
		for name, member := range value {
			members[quoteUnsafe(name)] = quoteUnsafe(member)
		}
		return members
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = quoteUnsafe(item)
		}
		return items
	case string:
		// A bare << would be read as a merge, and a block can lose leading space.
		misread := value == "<<" || strings.TrimLeft(value, " \n") != value
		if flat := strings.ReplaceAll(value, "\n", ""); misread || text.Line(flat) != flat {
			return quoted(strings.ToValidUTF8(value, "\uFFFD"))
		}
	}
	return value
}
