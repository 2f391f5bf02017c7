//go:build ecosystem

package ecosystem

// Starting Flink, Kafka Connect and Apicurio.

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/schemaregistry"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

const jvmPatience = 5 * time.Minute

func jars(t *testing.T, name string) string {
	pom, err := os.ReadFile(filepath.Join("poms", name+".xml"))
	require.NoError(t, err)
	return testenv.Classpath(t, pom)
}

// unpack returns a folder with the content of the archive that a POM names.
func unpack(t *testing.T, name string) string {
	archives, err := filepath.Glob(jars(t, name) + ".tar.gz")
	require.NoError(t, err)
	require.Len(t, archives, 1)
	dir := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "tar", "-xzf", archives[0], "-C", dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return dir
}

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// quickJVM starts sooner than the default.
var quickJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"}

func startJava(t *testing.T, args ...string) *daemon.Process {
	cmd := exec.Command(testenv.Java(t), append(quickJVM, args...)...)
	cmd.Dir = t.TempDir()
	process, err := daemon.Start(cmd, daemon.Options{Log: filepath.Join(cmd.Dir, "log"), KillSignal: syscall.SIGKILL})
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	return process
}

func awaitJava(t *testing.T, process *daemon.Process, ready func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), jvmPatience)
	defer cancel()
	require.NoError(t, process.Await(ctx, ready))
}

func freePort(t *testing.T) int {
	port, err := daemon.FreePort()
	require.NoError(t, err)
	return port
}

// startApicurio returns the URL of its Confluent-compatible API.
func startApicurio(t *testing.T) string {
	runner, err := filepath.Glob(filepath.Join(unpack(t, "apicurio"), "*runner.jar"))
	require.NoError(t, err)
	require.Len(t, runner, 1)
	port := freePort(t)
	process := startJava(t, "-Dquarkus.http.host=127.0.0.1", fmt.Sprint("-Dquarkus.http.port=", port), "-jar", runner[0])
	address := "http://" + daemon.Addr(port) + "/apis/ccompat/v6"
	client, err := schemaregistry.New(address, nil)
	require.NoError(t, err)
	defer client.Close()
	awaitJava(t, process, func(ctx context.Context) error {
		_, err := client.Subjects(ctx)
		return err
	})
	return address
}

// startSink runs Debezium's JDBC sink with the settings in docs/debezium.md.
func startSink(t *testing.T, brokers, prefix string, target *testenv.DB) *daemon.Process {
	address, err := url.Parse(target.URL)
	require.NoError(t, err)
	password, _ := address.User.Password()
	worker := fmt.Sprintf(`
bootstrap.servers=%s
listeners=http://%s
plugin.path=%s
plugin.discovery=service_load
offset.storage.file.filename=offsets
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
consumer.metadata.max.age.ms=1000
`, brokers, daemon.Addr(freePort(t)), unpack(t, "jdbc-sink"))
	sink := fmt.Sprintf(`
name=%[1]s
connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
topics.regex=%[1]s[.]public[.].*
consumer.override.isolation.level=read_committed
connection.url=jdbc:postgresql://%s%s?stringtype=unspecified
connection.username=%s
connection.password=%s
insert.mode=upsert
primary.key.mode=record_key
delete.enabled=true
schema.evolution=basic
transforms=table
transforms.table.type=org.apache.kafka.connect.transforms.RegexRouter
transforms.table.regex=.*[.](.*)
transforms.table.replacement=$1
`, prefix, address.Host, address.Path, address.User.Username(), password)
	return startJava(t, "-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", jars(t, "connect"),
		"org.apache.kafka.connect.cli.ConnectStandalone", tempFile(t, worker), tempFile(t, sink))
}

// flink returns the rows that each SELECT of a script ends with, as psql -At prints them.
func flink(t *testing.T, script string) (tables [][]string) {
	ctx, cancel := context.WithTimeout(t.Context(), jvmPatience)
	defer cancel()
	result := tempFile(t, "")
	args := append(quickJVM, "-cp", jars(t, "flink"), "FlinkTables.java", tempFile(t, script), result)
	out, err := exec.CommandContext(ctx, testenv.Java(t), args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	text, err := os.ReadFile(result)
	require.NoError(t, err)
	var rows []string
	for line := range strings.Lines(string(text)) {
		if line == "\n" {
			tables, rows = append(tables, rows), nil
		} else {
			rows = append(rows, strings.TrimSuffix(line, "\n"))
		}
	}
	return tables
}
