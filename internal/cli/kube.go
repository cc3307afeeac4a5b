package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/k3s"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
)

// These are the flags for Kubernetes that several commands share.

const decryptAdvice = "to decrypt, give the API server's file with --encryption-provider-config, or for k3s and RKE2 --token-file"

// keysFlag brings tokenFlag with it; see prepare. A command finds the keys of both in its state.Input.
func keysFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "encryption-provider-config", Usage: "decrypt with the API server's EncryptionConfiguration in `FILE`; may be repeated"}
}

func tokenFlag() cli.Flag {
	return &cli.StringFlag{Name: "token-file", Usage: "decrypt with the keys that k3s or RKE2 stored under the server token in `FILE`"}
}

const mayRepeat = "; may be repeated"

func namespaceFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "namespace", Aliases: []string{"n"}, Usage: usage + mayRepeat}
}

func prefixesFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "prefix", Usage: usage + mayRepeat, KeepSpace: true}
}

func kindFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "kind", Usage: "only Kubernetes objects of kind `K`, such as Secret or deployments" + mayRepeat}
}

// selectionOf reads those three flags. It leaves the Roots to rootsOf.
func selectionOf(c *cli.Context) kube.Selection {
	return kube.Selection{Namespaces: c.StringSlice("namespace"), Prefixes: c.StringSlice("prefix"), Kinds: c.StringSlice("kind")}
}

func etcdPrefixFlag() cli.Flag {
	return &cli.StringFlag{Name: "etcd-prefix", Usage: "the API server's --etcd-prefix `P`", DefaultText: "told from the keys"}
}

func keysOfFlag(c *cli.Context) (*object.Keys, error) {
	keys, err := object.LoadKeys(c.StringSlice("encryption-provider-config")...)
	if err != nil {
		return nil, fmt.Errorf("--encryption-provider-config: %w", err)
	}
	return keys, nil
}

func tokenOf(c *cli.Context) (k3s.Token, error) {
	token, err := k3s.LoadToken(c.String("token-file"))
	if err != nil {
		return token, fmt.Errorf("--token-file: %w", err)
	}
	return token, nil
}

// unlockerOf returns nil without --token-file.
func unlockerOf(c *cli.Context) (func(...*datadir.Member) (*object.Keys, error), error) {
	if !c.IsSet("token-file") {
		return nil, nil
	}
	token, err := tokenOf(c)
	return func(members ...*datadir.Member) (*object.Keys, error) {
		keys, err := survey.AllKeys(token, members...)
		if errors.As(err, new(*survey.Misfit)) {
			return nil, problem(err.Error() + ". " + misfitAdvice(err))
		}
		return keys, err
	}, err
}

func misfitAdvice(misfit error) string {
	if errors.Is(misfit, k3s.ErrOtherToken) {
		return "Give the server's token, not an agent's, as it was when these files were written"
	}
	return "Use another backup, or decrypt with --encryption-provider-config"
}

// rootsOf finds where the API servers keep their objects. Two clusters with the namespace asked for are never mixed.
func rootsOf(c *cli.Context, in *state.Input) (kube.Roots, error) {
	prefixes, err := survey.FindPrefixes(in.All()...)
	if err != nil {
		return nil, err
	}
	if c.IsSet("etcd-prefix") {
		return prefixes.Only(c.String("etcd-prefix")), nil
	}
	for _, namespace := range c.StringSlice("namespace") {
		if having := prefixes.Having(namespace); len(having) > 1 {
			return nil, usageError(c, "several clusters have the namespace %s, under %s; choose one with --etcd-prefix", text.Word(namespace), strings.Join(having, " and "))
		}
	}
	return prefixes.Roots, nil
}

// decrypter decrypts the values of a listing, and counts those that it cannot.
type decrypter struct {
	keys   *object.Keys
	failed int
	first  *object.Encrypted
}

func (d *decrypter) decrypt(key, value []byte) []byte {
	plain, err := d.keys.Decrypt(key, value)
	if encrypted, ok := errors.AsType[*object.Encrypted](err); ok {
		if d.failed++; d.first == nil {
			d.first = encrypted
		}
	}
	return plain
}

// reportEncrypted returns a problem only if keys were given.
func (a *app) reportEncrypted(d *decrypter) error {
	if d.failed == 0 {
		return nil
	}
	_ = a.out.Flush() // so that the listing comes first; Run reports the error
	message := fmt.Sprintf("%s stayed encrypted; the first is %v", text.Count(d.failed, "value"), d.first)
	if d.keys != nil {
		return problem(message)
	}
	if d.first.Reason == object.NoKeys {
		message += "; " + decryptAdvice
	}
	a.notef("%s", text.Line(message))
	return nil
}
