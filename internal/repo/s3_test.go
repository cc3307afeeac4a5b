package repo

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// bucketOn reaches its server by the variable that Amazon's own tools take.
func bucketOn(t *testing.T, serve http.HandlerFunc) *bucket {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_S3": "", "AWS_ENDPOINT_URL": server.URL, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "here",
	} {
		t.Setenv(name, value)
	}
	b, err := newBucket("backups/etcd", "")
	if err != nil || b.client.EndpointURL().String() != server.URL {
		t.Fatalf("the bucket is not at %s: %v", server.URL, err)
	}
	return b
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func TestNoCallWaitsForEver(t *testing.T) {
	b := bucketOn(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Content-Length", "100")
			w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
			fmt.Fprint(w, "<")
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	b.patience = 200 * time.Millisecond
	body, getErr := b.get(t.Context(), "file", 0)
	if getErr == nil {
		defer body.Close()
		_, getErr = io.ReadAll(body)
	}
	_, listErr := b.list(t.Context(), "")
	for _, err := range []error{getErr, listErr, b.remove(t.Context(), "file")} {
		if !errors.Is(err, errStalled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestUploadOutlastsAConflictAndAServerWithoutConditions(t *testing.T) {
	var puts []string
	isStored := false
	b := bucketOn(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method == http.MethodPut {
			puts = append(puts, fmt.Sprintf("%q %t", r.Header.Get("If-None-Match"), r.Header.Get("Content-MD5") != ""))
		}
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		switch {
		case r.Method == http.MethodGet && !isStored:
			refuse(w, http.StatusNotFound, "NoSuchKey")
		case len(puts) == 1:
			refuse(w, http.StatusConflict, "ConditionalRequestConflict")
		case r.Header.Get("If-None-Match") != "":
			refuse(w, http.StatusNotImplemented, "NotImplemented")
		default:
			isStored = true
		}
	})
	content := io.NewSectionReader(strings.NewReader("content"), 0, 7)
	first, second := b.put(t.Context(), "file", content, onlyIfAbsent), b.put(t.Context(), "file", content, onlyIfAbsent)
	if got := strings.Join(puts, ", "); first != nil || !errors.Is(second, fs.ErrExist) || got != `"*" true, "*" true, "" true` {
		t.Errorf("the uploads %s gave %v, and then %v", got, first, second)
	}
}

func TestWebIdentityTokenIsTradedAtTheSameServer(t *testing.T) {
	var traded, signedBy string
	keyed := bucketOn(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			signedBy = r.Header.Get("X-Amz-Security-Token")
			w.WriteHeader(http.StatusNoContent)
			return
		}
		traded = r.FormValue("WebIdentityToken") + " for " + r.FormValue("RoleArn")
		fmt.Fprint(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
			<AccessKeyId>id</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>session</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>
			</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
	})
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("token\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "", "AWS_ENDPOINT_URL_STS": "", "AWS_WEB_IDENTITY_TOKEN_FILE": tokenFile, "AWS_ROLE_ARN": "role"} {
		t.Setenv(name, value)
	}
	b, err := newBucket(keyed.name, "")
	if err == nil {
		err = b.remove(t.Context(), "file")
	}
	if err != nil || traded != "token for role" || signedBy != "session" {
		t.Errorf("traded %q, signed with %q, and got %v", traded, signedBy, err)
	}
}
