package object

import (
	"bytes"
	"fmt"
	"regexp"

	"github.com/etcdmend/etcdmend/internal/wire"
)

// Encrypted is the error for a value that is encrypted at rest. It holds what
// can be read without the key.
type Encrypted struct {
	// Provider is such as "aescbc" or "kms".
	Provider string
	Version  string
	// KeyName is the key's name in the EncryptionConfiguration, or the KMS plugin's.
	KeyName string
	// KeyID is the remote key of KMS v2.
	KeyID  string
	Reason Reason

	body string
}

// Reason says why a value was not decrypted.
type Reason string

// The reasons.
const (
	NoKeys       Reason = ""
	KeyMissing   Reason = "the configuration has no key of that name"
	KeyWrong     Reason = "the configuration's key of that name does not open it"
	KeyElsewhere Reason = "the configuration does not list that key for its resource"
	KeyRenamed   Reason = "the configuration has that key under another name"
	NeedsPlugin  Reason = "only that KMS plugin can open it"
)

const encryptedMagic = "k8s:enc:"

func (e *Encrypted) Error() string {
	message := fmt.Sprintf("encrypted by %s %s with the key %q", e.Provider, e.Version, e.KeyName)
	if e.KeyID != "" {
		message += fmt.Sprintf(" (ID %q)", e.KeyID)
	}
	if e.Reason != NoKeys {
		message += ", and " + string(e.Reason)
	}
	return message
}

// datedName is a key's name that ends in a time, as k3s makes them. Nothing else tells a colon in a name from the one after it.
var datedName = regexp.MustCompile(`^([\w-]*\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:Z|[+-]\d\d:\d\d)):`)

// parseEncrypted reads k8s:enc:PROVIDER:VERSION:KEY:PAYLOAD.
func parseEncrypted(value []byte) (*Encrypted, bool) {
	rest, found := bytes.CutPrefix(value, []byte(encryptedMagic))
	if !found {
		return nil, false
	}
	parts := bytes.SplitN(rest, []byte(":"), 4)
	if len(parts) < 4 {
		return nil, false
	}
	named := rest[len(parts[0])+len(parts[1])+2:]
	if dated := datedName.FindSubmatch(named); dated != nil {
		parts[2], parts[3] = dated[1], named[len(dated[0]):]
	}
	e := &Encrypted{Provider: string(parts[0]), Version: string(parts[1]), KeyName: string(parts[2]), body: string(parts[3])}
	if e.Provider == kms {
		e.Reason = NeedsPlugin
	}
	if e.Provider == kms && e.Version == "v2" {
		const keyIDField = 2
		for fields := wire.Over(parts[3]); fields.Next(); {
			if fields.Number == keyIDField {
				e.KeyID = string(fields.Bytes)
			}
		}
	}
	return e, true
}
