//go:build ecosystem

package ecosystem

import (
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/cli"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// store is a source and its namespace.
type store struct {
	t             *testing.T
	name, brokers string
	source        *testenv.DB
}

func newStore(t *testing.T, brokers []string, schema string) *store {
	s := &store{t: t, name: testenv.Namespace(t), brokers: strings.Join(brokers, ","), source: testenv.Database(t)}
	s.source.Exec(t, schema)
	return s
}

// run starts a command on the namespace. SOURCE stands for its flag.
func (s *store) run(line string) *command.Process {
	line = strings.ReplaceAll(line, "SOURCE", "--source "+s.source.URL)
	return command.Main(cli.Run).Start(s.t, line, "--registry", "kafka://"+s.brokers, "--namespace", s.name, "--brokers", s.brokers)
}

// flinkTable declares a table that reads a topic up to its present end.
func (s *store) flinkTable(name, columns, topic, format string) string {
	return "CREATE TABLE " + name + " (" + columns + ") WITH ('connector' = 'kafka', 'topic' = '" + topic + "', " +
		"'properties.bootstrap.servers' = '" + s.brokers + "', 'properties.isolation.level' = 'read_committed', " +
		"'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset', " + format + ");\n"
}
