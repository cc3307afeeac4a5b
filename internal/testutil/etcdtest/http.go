package etcdtest

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
)

// Kept connections would delay a server's shutdown.
var httpClient = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// HTTP makes a request of the client port, such as one of the v2 API, and
// returns the body of its successful answer.
func (m *Member) HTTP(method, path, content string) []byte {
	m.t.Helper()
	request, err := http.NewRequest(method, m.ClientURL+path, strings.NewReader(content))
	Must(m.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := httpClient.Do(request)
	Must(m.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(m.t, err)
	if response.StatusCode >= http.StatusMultipleChoices {
		m.t.Fatalf("%s %s on %s: %s\n%s", method, path, m.Name, response.Status, body)
	}
	return body
}

// AwaitVersion waits until every running member has a cluster version such as
// "3.6", and has moved its storage version, if it keeps one, to match.
func (c *Cluster) AwaitVersion(minor string) {
	c.t.Helper()
	want := minor + ".0"
	for _, m := range c.Running() {
		Eventually(c.t, m.Name+" has the version "+want, func() bool {
			var versions struct {
				Cluster string `json:"etcdcluster"`
				Storage string `json:"storage"`
			}
			Must(c.t, json.Unmarshal(m.HTTP(http.MethodGet, "/version", ""), &versions))
			// Storage never follows 3.0.0, which only says that nothing is decided.
			storageSettled := versions.Storage == want || versions.Storage == "" || minor == "3.0"
			return versions.Cluster == want && storageSettled
		})
	}
}
