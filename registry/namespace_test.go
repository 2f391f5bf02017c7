package registry_test

import (
	"encoding/json"
	"testing"

	"github.com/unbottle/unbottle/registry"
)

// Scripts read these names in the output of `unbottle namespaces --json`. The
// tests against servers are in internal/registry/regwriter, which can write.
func TestJSONNames(t *testing.T) {
	got, err := json.Marshal(registry.Namespace{Tables: []registry.Table{{}}, Producer: &registry.Producer{}})
	const want = `{"name":"","id":"","source":{"system_id":"","database":""},"brokers":null,` +
		`"marks_topic":"","schemas_topic":"","requests_topic":"",` +
		`"tables":[{"schema":"","name":"","topic":"","partitions":0}],` +
		`"producer":{"host":"","pid":0,"epoch":0,"since":"0001-01-01T00:00:00Z"}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
