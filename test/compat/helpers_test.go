package compat

import (
	"encoding/json"
	"io"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/cli"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	exitOK     = 0
	exitFound  = 1
	exitFailed = 3

	upgrade = "upgrade unbottle"
)

// current is the command as it is in this tree.
var current = command.Main(cli.Run)

// site is a namespace with its servers, on which any build of the command can run.
type site struct {
	t                       *testing.T
	name, brokers, registry string
	source, target          *testenv.DB
	kafka                   *kafkaio.Client
}

func newSite(t *testing.T, name string, brokers []string) *site {
	s := &site{t: t, name: name, brokers: strings.Join(brokers, ","), source: testenv.Database(t), target: testenv.TargetDatabase(t)}
	s.registry = "kafka://" + s.brokers
	var err error
	s.kafka, err = kafkaio.Dial(t.Context(), brokers, nil)
	require.NoError(t, err)
	t.Cleanup(s.kafka.Close)
	return s
}

// run starts a command on the namespace. SOURCE and TARGET stand for their flags.
func (s *site) run(build command.Main, line string) *command.Process {
	line = strings.NewReplacer("SOURCE", "--source "+s.source.URL, "TARGET", "--target "+s.target.URL).Replace(line)
	return build.Start(s.t, line, "--registry", s.registry, "--namespace", s.name, "--brokers", s.brokers)
}

// marks returns every mark that this release can read.
func (s *site) marks() (marks []*wire.Mark) {
	topic := wire.MarksTopic(s.name)
	for record, err := range s.kafka.Scan(s.t.Context(), topic, 0, s.end(topic)) {
		require.NoError(s.t, err)
		mark, err := wire.ParseMark(record.Key, record.Value, record.Offset)
		require.NoError(s.t, err)
		if mark != nil {
			marks = append(marks, mark)
		}
	}
	return marks
}

func (s *site) end(topic string) int64 {
	_, end, err := s.kafka.Bounds(s.t.Context(), kafkaio.Partition{Topic: topic})
	require.NoError(s.t, err)
	return end
}

// rows prints every table of the schema public.
func rows(t *testing.T, db *testenv.DB) string {
	var all strings.Builder
	for table := range strings.Lines(db.Query(t, "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public' ORDER BY tablename")) {
		table = strings.TrimSpace(table)
		all.WriteString(table + "\n" + db.Query(t, `SET timezone = 'UTC'; SELECT t::text COLLATE "C" FROM `+table+" t ORDER BY 1") + "\n")
	}
	return all.String()
}

// jsonLines parses what `tail --json` printed.
func jsonLines(t *testing.T, text string) (lines []map[string]any) {
	for line := range strings.Lines(text) {
		var fields map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &fields))
		lines = append(lines, fields)
	}
	return lines
}

func connectZooKeeper(t *testing.T) *zk.Conn {
	conn, _, err := zk.Connect([]string{testenv.ZooKeeper(t)}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}
