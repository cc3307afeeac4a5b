package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	// hostileName has markup, C0 and C1 codes, and direction marks. Names must be
	// UTF-8, but keys and values need not.
	hostileName  = "<script>'\"\x1b[2J\x07\r\x7f\u009b31m\u202e\u2066"
	hostileBytes = hostileName + "\x00\n\x9b\xff"
	hostileKey   = "/" + hostileBytes + "/key"
	textKey      = "/" + hostileName + "/text"
	objectKey    = "/registry/example.com/widgets/shop/" + hostileName
	// privateValue is part of every value.
	privateValue = "private-value-1"
)

// hostileMember is a stopped member with such text in every place that takes any.
type hostileMember struct {
	dir, backup, repo string
	// running is the client URL of another cluster, whose member has the same name.
	running string
	// absentVoter is the ID of a member that never started, and so took the quorum.
	absentVoter string
	// secrets are the end of every password, the start of every hash, and a token.
	secrets []string
}

func newHostileMember(t *testing.T) hostileMember {
	c := etcdtest.New(t, 1)
	m := c.Members[0]
	m.Name = "member" + hostileName
	c.Upgrade(etcdtest.V36, "--initial-cluster="+m.Name+"="+m.PeerURL)
	h := hostileMember{dir: m.Dir, backup: filepath.Join(t.TempDir(), "backup.db")}
	m.Put(hostileKey, privateValue)
	m.SaveBackup(h.backup)

	user := "user" + hostileName
	m.AddUser(user, "/"+hostileBytes)
	m.EnableAuth()
	h.secrets = []string{etcdtest.Password(""), "$2a$"}
	must(t, m.As(user, func(ctx context.Context, client *clientv3.Client) error {
		login, err := client.Authenticate(ctx, user, etcdtest.Password(user))
		if err != nil {
			return err
		}
		// The log has a token without the index that follows its dot.
		token, _, _ := strings.Cut(login.Token, ".")
		h.secrets = append(h.secrets, token)
		_, err = client.Txn(ctx).If(clientv3.Compare(clientv3.Value(hostileKey), "=", privateValue)).
			Then(clientv3.OpPut(hostileKey, privateValue+hostileBytes)).Else(clientv3.OpGet(hostileKey)).Commit()
		return err
	}))
	m.Do("change a password", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserChangePassword(ctx, user, etcdtest.Password("another"))
		return err
	})
	object, err := json.Marshal(map[string]any{"apiVersion": "example.com/v1", "kind": "Widget",
		"metadata": map[string]string{"name": hostileName, "namespace": "shop"}, "spec": privateValue + hostileName})
	must(t, err)
	m.Put(objectKey, string(object))
	m.Put(objectKey+"-sealed", "k8s:enc:aescbc:v1:"+hostileBytes+":"+privateValue)
	m.Put(textKey, privateValue+hostileName)
	m.Put(hostileKey+"-gone", privateValue)
	m.Apply(clientv3.OpDelete(hostileKey+"-", clientv3.WithPrefix()))
	m.Do("add a voter", func(ctx context.Context, client *clientv3.Client) error {
		added, err := client.MemberAdd(ctx, []string{etcdtest.FreeURL(t)})
		if err == nil {
			h.absentVoter = strconv.FormatUint(added.Member.ID, 16)
		}
		return err
	})
	c.Stop()
	other := etcdtest.New(t, 1)
	other.Members[0].Name, h.running = m.Name, other.Members[0].ClientURL
	other.Upgrade(etcdtest.V36, "--initial-cluster="+m.Name+"="+other.Members[0].PeerURL)
	h.repo = newArchive(t).location
	mustExit(t, exitFine, "repo", "save", "--repo", h.repo, h.dir)
	return h
}

// probe is the arguments of one run. DIR stands for a fresh copy of the data dir,
// and NEW and NEW.html for files to make.
type probe struct {
	args []string
	// showsValues is set where the arguments ask for values.
	showsValues bool
}

func (h hostileMember) probes(t *testing.T) map[string][]probe {
	_, recipient := newIdentity(t)
	plain := func(args ...string) probe { return probe{args, false} }
	asking := func(args ...string) probe { return probe{args, true} }
	listing := func(args ...string) []probe {
		return []probe{plain(args...), asking(append([]string{"--values"}, args...)...)}
	}
	dumps := listing("DIR")
	for _, bucket := range []string{"meta", "members", "cluster", "lease", "alarm", "auth", "authUsers", "authRoles"} {
		dumps = append(dumps, plain("--bucket", bucket, "--values", "DIR"))
	}
	return map[string][]probe{
		"inspect":         {plain("DIR"), plain("--digests", "DIR")},
		"check":           {plain("DIR"), plain("--target", "3.5", "DIR")},
		"verify":          {plain("--deep", "--objects", "DIR")},
		"downgrade":       {plain("--target", "3.5", "--all-stopped", "--yes", "DIR")},
		"snapshot":        {plain("--yes", "DIR")},
		"undo":            {plain("--list", "DIR")},
		"repair":          {plain("--reclaim", "--yes", "DIR")},
		"recover":         {plain("--output", "NEW", "DIR")},
		"restore":         {plain("--without", h.absentVoter, "--accept-unproved", "--yes", "DIR")},
		"member replace":  {plain("--dry-run", "--endpoint", h.running, "nobody", "DIR")},
		"wal entries":     listing("DIR"),
		"wal records":     {plain("DIR")},
		"wal stats":       {plain("DIR")},
		"db buckets":      {plain("DIR")},
		"db dump":         dumps,
		"db keys":         listing("DIR"),
		"db get":          {asking("DIR", hostileKey), asking("DIR", textKey), asking("DIR", objectKey), asking("DIR", objectKey+"-sealed"), plain("DIR", hostileBytes)},
		"db hash":         {plain("DIR")},
		"db stats":        {plain("DIR")},
		"diff":            listing(h.backup, "DIR"),
		"history":         append(listing("--prefix", "/", "DIR"), plain("DIR", hostileBytes), plain("--summary", "DIR")),
		"serve":           {plain("--kubeconfig", "NEW", "--for=1ms", "DIR")},
		"undelete":        {plain("--prefix", "/", "--endpoint", h.running, "--other-cluster", "--dry-run", "DIR")},
		"export":          {asking("--namespace", "shop", "DIR")},
		"report":          {plain("--output", "NEW.html", "DIR"), plain("--redact", "--output", "NEW.html", "DIR")},
		"cluster":         {plain("DIR")},
		"member remove":   {plain("--all-stopped", "--yes", h.absentVoter, "DIR")},
		"member update":   {plain("--dry-run", "--peer-urls", "nobody=http://127.0.0.1:1", "DIR")},
		"db delete":       {plain("--dry-run", "--key", hostileKey, "DIR")},
		"auth disable":    {plain("--dry-run", "DIR")},
		"repo init":       {plain("--repo", "NEW", "--no-encryption")},
		"repo rekey":      {plain("--repo", newArchive(t).location, "--recipient", recipient)},
		"repo save":       {plain("--repo", newArchive(t).location, "DIR")},
		"repo list":       {plain("--repo", h.repo)},
		"repo drill":      {plain("--repo", h.repo)},
		"repo prune":      {plain("--repo", h.repo, "--keep", "1d")},
		"version":         {plain()},
		"completion bash": {plain()},
		"completion zsh":  {plain()},
		"completion fish": {plain()},
	}
}

var (
	listedCommand = regexp.MustCompile(`(?m)^   (\w[\w-]*) `)
	listedFormats = regexp.MustCompile(`output FORMAT: (.*) \(default`)
)

// formatsByCommand walks the help, and returns the output formats of each command.
func formatsByCommand(t *testing.T, path ...string) map[string][]string {
	help := mustExit(t, exitFine, append(slices.Clone(path), "--help")...).stdout
	_, listing, isGroup := strings.Cut(help, "COMMANDS:\n")
	if !isGroup {
		formats := listedFormats.FindStringSubmatch(help)
		if formats == nil {
			t.Fatalf("%q takes no --write-out", path)
		}
		return map[string][]string{strings.Join(path, " "): strings.Split(formats[1], ", ")}
	}
	commands := map[string][]string{}
	for _, match := range listedCommand.FindAllStringSubmatch(listing, -1) {
		maps.Copy(commands, formatsByCommand(t, append(slices.Clone(path), match[1])...))
	}
	return commands
}

func TestEveryOutputIsSafeToPaste(t *testing.T) {
	t.Parallel()
	h := newHostileMember(t)
	commands, probes := formatsByCommand(t), h.probes(t)
	if listed, probed := slices.Sorted(maps.Keys(commands)), slices.Sorted(maps.Keys(probes)); !slices.Equal(listed, probed) {
		t.Errorf("every command needs a probe. The help lists %q, and the probes are for %q", listed, probed)
	}
	for command, formats := range commands {
		t.Run(command, func(t *testing.T) {
			for _, p := range probes[command] {
				for _, format := range formats {
					if slices.Contains(p.args, "--digests") && format != "json" {
						continue
					}
					h.requireSafeRun(t, command, format, p)
				}
			}
		})
	}
}

func (h hostileMember) requireSafeRun(t *testing.T, command, format string, p probe) {
	args, page := append(strings.Fields(command), "-w", format), ""
	for _, arg := range p.args {
		switch arg {
		case "DIR":
			arg = etcdtest.Copy(t, h.dir)
		case "NEW":
			arg = filepath.Join(t.TempDir(), "new")
		case "NEW.html":
			page = filepath.Join(t.TempDir(), "new.html")
			arg = page
		}
		args = append(args, arg)
	}
	r := run(args...)
	if r.exit > exitProblem {
		t.Fatalf("%q did not run: %q", args, r.stderr)
	}
	if flaws := h.flaws(r.stdout+r.stderr, p.showsValues); flaws != nil {
		t.Errorf("%q prints %q", args, flaws)
	}
	if p.showsValues && format == "json" && !mentions(r.stdout, privateValue) && !strings.Contains(r.stdout, "encrypted") {
		t.Errorf("%q shows no value, so the search for values proves nothing: %q", args, r.stdout)
	}
	for decoder := json.NewDecoder(strings.NewReader(r.stdout)); format == "json" && decoder.More(); {
		must(t, decoder.Decode(new(json.RawMessage)))
	}
	if page == "" {
		return
	}
	content, err := os.ReadFile(page)
	must(t, err)
	html := string(content)
	if flaws := h.flaws(html, false); flaws != nil {
		t.Errorf("the page has %q", flaws)
	}
	showsNames := !slices.Contains(args, "--redact")
	if strings.Contains(html, "<script") || strings.Contains(html, "member&lt;script&gt;") != showsNames || strings.Contains(html, "/&lt;script&gt;") != showsNames {
		t.Errorf("%q must show the markup in names and keys as text, unless it masks them", args)
	}
}

// flaws returns the lines that must not be pasted into a terminal or a ticket.
func (h hostileMember) flaws(output string, showsValues bool) (flaws []string) {
	forbidden := h.secrets
	if !showsValues {
		forbidden = append(slices.Clone(forbidden), privateValue)
	}
	acts := func(r rune) bool { return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Cf) }
	for line := range strings.Lines(output) {
		if !utf8.ValidString(line) || strings.ContainsFunc(line, acts) ||
			slices.ContainsFunc(forbidden, func(secret string) bool { return mentions(line, secret) }) {
			flaws = append(flaws, line)
		}
	}
	return flaws
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{8,}`)

// mentions looks for a secret in the clear, and under base64.
func mentions(output, secret string) bool {
	return strings.Contains(output, secret) || slices.ContainsFunc(base64Run.FindAllString(output, -1), func(encoded string) bool {
		decoded, _ := base64.RawStdEncoding.DecodeString(encoded) // what precedes an error counts too
		return strings.Contains(string(decoded), secret)
	})
}
