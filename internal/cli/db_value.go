package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// printValue takes a revision or version of 0 to be unknown, as it is in the WAL.
func (a *app) printValue(c *cli.Context, keys *object.Keys, kv *snapdb.KeyValue) (err error) {
	kv.Value, err = keys.Decrypt(kv.Key, kv.Value)
	encrypted, _ := errors.AsType[*object.Encrypted](err)
	var damage error
	if encrypted != nil && keys != nil {
		damage = problem("the value is " + encrypted.Error())
	}
	if c.Bool("raw") {
		_, err := a.out.Write(kv.Value)
		return errors.Join(err, damage)
	}
	decoded, err := object.Decode(kv.Value)
	if err == nil {
		return a.printObject(c, kv, decoded)
	}
	if encrypted == nil && !errors.Is(err, object.ErrNotObject) {
		damage = problem("the value is " + err.Error())
	}
	if encrypted != nil && encrypted.Reason == object.NoKeys {
		a.notef("%s", decryptAdvice)
	}
	record, err := listing.Marshal(newValueOutput(kv, encrypted))
	switch {
	case err != nil:
		return err
	case wantsJSON(c):
		a.printf("%s\n", record)
	case wantsYAML(c):
		var content map[string]any
		if err := json.Unmarshal(record, &content); err != nil {
			return err
		}
		return errors.Join(a.printYAML(content), damage)
	default:
		a.printTable(nil, keyRows(kv))
		if encrypted != nil {
			a.printf("\n%s\n", text.Line(encrypted.Error()))
		} else {
			a.printf("\n%s\n", text.Word(kv.Value))
		}
	}
	return damage
}

func (a *app) printObject(c *cli.Context, kv *snapdb.KeyValue, decoded *object.Object) error {
	if kv.ModRevision != 0 {
		decoded.SetResourceVersion(strconv.FormatInt(kv.ModRevision, 10))
	}
	if !c.Bool("show-managed-fields") {
		decoded.SetManagedFields(nil)
	}
	if decoded.Partial {
		fmt.Fprintf(a.Err, "etcdmend: the type %s %s is unknown, so only its metadata is shown; --raw gives the bytes\n",
			text.Word(decoded.GetAPIVersion()), text.Word(decoded.GetKind()))
	}
	if wantsJSON(c) {
		return printJSON(a, decoded.Object)
	}
	if !wantsYAML(c) {
		a.printTable(nil, keyRows(kv))
		a.printf("\n")
	}
	return a.printYAML(decoded.Object)
}

// unknownIfZero is a table cell for a revision or version.
func unknownIfZero(n int64) string {
	if n == 0 {
		return "unknown"
	}
	return strconv.FormatInt(n, 10)
}

func keyRows(kv *snapdb.KeyValue) [][]string {
	lease := "none"
	if kv.Lease != 0 {
		lease = strconv.FormatUint(uint64(kv.Lease), 16)
	}
	return [][]string{
		{"Key", text.Word(kv.Key)},
		{"Create revision", unknownIfZero(kv.CreateRevision)},
		{"Mod revision", unknownIfZero(kv.ModRevision)},
		{"Version", unknownIfZero(kv.Version)},
		{"Lease", lease},
		{"Size", text.Count(len(kv.Value), "byte")},
	}
}

// valueOutput is a key whose value is no Kubernetes object that can be read.
type valueOutput struct {
	Key            *listing.String  `json:"key,omitempty"`
	KeyBase64      []byte           `json:"key_base64,omitempty"`
	CreateRevision int64            `json:"create_revision,omitempty"`
	ModRevision    int64            `json:"mod_revision,omitempty"`
	Version        int64            `json:"version,omitempty"`
	Lease          int64            `json:"lease"`
	Value          *listing.String  `json:"value,omitempty"`
	ValueBase64    []byte           `json:"value_base64,omitempty"`
	Encrypted      *encryptedOutput `json:"encrypted,omitempty"`
}

type encryptedOutput struct {
	Provider listing.String `json:"provider"`
	Version  listing.String `json:"version"`
	KeyName  listing.String `json:"key_name"`
	KeyID    listing.String `json:"key_id,omitempty"`
}

func newValueOutput(kv *snapdb.KeyValue, e *object.Encrypted) valueOutput {
	output := valueOutput{
		Key: listing.Text(kv.Key), KeyBase64: listing.Binary(kv.Key),
		CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: kv.Version, Lease: kv.Lease,
		Value: listing.Text(kv.Value), ValueBase64: listing.Binary(kv.Value),
	}
	if e != nil {
		output.Encrypted = &encryptedOutput{listing.String(e.Provider), listing.String(e.Version), listing.String(e.KeyName), listing.String(e.KeyID)}
	}
	return output
}
