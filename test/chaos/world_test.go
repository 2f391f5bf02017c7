package chaos

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// patience bounds every wait. It is far above what any recovery takes.
const patience = 2 * time.Minute

func TestMain(m *testing.M) { testenv.Main(m) }

// world is a pipeline's servers, with a proxy in front of each, and its processes.
// Only the test's goroutine uses it.
type world struct {
	t              *testing.T
	namespace      string
	source, target *database
	kafka          faultproxy.Network
	fake           *kfake.Cluster // nil on real Kafka
	admin          *kgo.Client
	registry       string

	// ddl has the schema carried to a target that starts empty.
	ddl bool

	dir, spillDir string
	// diskBlocks, unless zero, limits each file of the processes started from now on.
	diskBlocks int
	processes  []*process
	// supervise, if set, deals with processes that end during a wait.
	supervise func()

	// guests are the tables that may join later, and newestGuest the number of the last that has.
	guests      []string
	newestGuest atomic.Int32

	output transcript
	// earlier is the history that a source before this one had.
	earlier []commit
}

// database is reached directly by the test, and through the proxy by the product.
type database struct {
	*testenv.DB
	faultproxy.Network
	server *pgserver.Server // nil if it is shared
	role   string
	asking *pgx.Conn
}

func newDatabase(t *testing.T, db *testenv.DB, server *pgserver.Server) *database {
	direct, err := url.Parse(db.URL)
	require.NoError(t, err)
	db.Exec(t, schema)
	d := &database{DB: db, Network: faultproxy.Network{faultproxy.New(t, direct.Host)}, server: server, role: "postgres"}
	t.Cleanup(d.hangUp)
	return d
}

func ownDatabase(t *testing.T, server *pgserver.Server) *database {
	return newDatabase(t, testenv.DatabaseOn(t, server), server)
}

func (d *database) proxied() string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", d.role, d.Network[0].Addr, d.Name)
}

// moveTo puts another server behind the same address.
func (d *database) moveTo(server *pgserver.Server) {
	d.server, d.DB = server, &testenv.DB{URL: server.URL(d.Name), Name: d.Name}
	d.Network[0].SetServer(fmt.Sprint("127.0.0.1:", server.Port))
	d.Cut()
	d.hangUp()
}

// ask returns a query's one value, or the zero value if the server has none to give.
func ask[T any](d *database, sql string) (value T) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for range 2 { // the connection may date from before a crash
		if d.asking == nil {
			var err error
			if d.asking, err = pgx.Connect(ctx, d.URL); err != nil {
				break
			}
		}
		if _ = d.asking.QueryRow(ctx, sql).Scan(&value); !d.asking.IsClosed() {
			break
		}
		d.asking = nil
	}
	return value
}

func (d *database) hangUp() {
	if d.asking != nil {
		d.asking.Close(context.Background())
	}
	d.asking = nil
}

// connsWhere returns the product's connections whose row of pg_stat_activity fits.
func (d *database) connsWhere(condition string) (conns []*faultproxy.Conn) {
	for _, port := range ask[[]int](d, "SELECT array_agg(client_port) FROM pg_stat_activity WHERE datname = current_database() AND "+condition) {
		for _, l := range d.Conns() {
			if l.Server.LocalAddr().(*net.TCPAddr).Port == port {
				conns = append(conns, l)
			}
		}
	}
	return conns
}

// newWorld fills the source, and leaves Kafka and the registry to the caller.
func newWorld(t *testing.T, source, target *database) *world {
	dir, err := os.MkdirTemp("", "unbottle-chaos-")
	require.NoError(t, err)
	w := &world{t: t, namespace: testenv.Namespace(t), source: source, target: target, dir: dir, spillDir: t.TempDir()}
	w.output.t = t
	if *ddlFlag {
		w.carryDDL()
	}
	w.recordHistory()
	source.Exec(t, firstRows)
	return w
}

// useKafka completes the world. Its cleanup comes before those of the servers.
func (w *world) useKafka(kafka faultproxy.Network, registry string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(10*time.Millisecond))
	require.NoError(w.t, err)
	w.kafka, w.admin, w.registry = kafka, client, registry
	w.t.Cleanup(client.Close)
	w.t.Cleanup(w.stopProcesses)
}

// scenario makes a world on the embedded broker and shared databases.
func scenario(t *testing.T) *world {
	t.Parallel()
	return scenarioOn(t, newDatabase(t, testenv.Database(t), nil))
}

// scenarioWithOwnSource is for tests that stop the source or hold up its slots.
func scenarioWithOwnSource(t *testing.T) *world {
	t.Parallel()
	return scenarioOn(t, ownDatabase(t, testenv.Postgres(t, nil)))
}

func scenarioOn(t *testing.T, source *database) *world {
	w := newWorld(t, source, newDatabase(t, testenv.TargetDatabase(t), nil))
	var kafka faultproxy.Network
	w.fake = testenv.FakeKafka(t, kfake.ListenFn(func(kind, address string) (net.Listener, error) {
		listener, err := net.Listen(kind, address)
		if err != nil {
			return nil, err
		}
		kafka = append(kafka, faultproxy.New(t, listener.Addr().String()))
		addr, err := net.ResolveTCPAddr(kind, kafka[0].Addr)
		return advertising{listener, addr}, err
	}))
	w.useKafka(kafka, "kafka://"+kafka[0].Addr)
	return w
}

type advertising struct {
	net.Listener
	addr net.Addr
}

func (a advertising) Addr() net.Addr { return a.addr }

// run starts a producer, an applier and a consumer, and lets them catch up.
func (w *world) run() (producer, applier, consumer *process) {
	w.t.Helper()
	producer, applier, consumer = w.produce(), w.apply(), w.tail()
	w.catchUp()
	return producer, applier, consumer
}

// beat commits a transaction, and returns its number.
func (w *world) beat() int {
	w.t.Helper()
	n, err := strconv.Atoi(w.source.Query(w.t, "UPDATE pulse SET beat = beat + 1 RETURNING beat"))
	require.NoError(w.t, err)
	return n
}

func (w *world) appliedBeat() int { return ask[int](w.target, "SELECT beat FROM pulse") }

// catchUp waits until a new commit has reached the consumer and the target.
func (w *world) catchUp() time.Duration {
	w.t.Helper()
	n := w.beat()
	return w.await("the consumer to catch up", func() bool { return w.output.beat() == n }) +
		w.await("the target to catch up", func() bool { return w.appliedBeat() == n })
}

// holder returns the process that has a database's lock, or else the first.
func holder(d *database, among ...*process) *process {
	name := ask[string](d, `SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND datname = current_database() ORDER BY backend_start`)
	for _, p := range among {
		if p.name == name {
			return p
		}
	}
	return among[0]
}

func (w *world) topic(name string) string {
	if strings.HasPrefix(name, "_") {
		return w.namespace + "." + name
	}
	return w.namespace + ".public." + name
}

// records counts what a topic of the embedded broker has been given.
func (w *world) records(name string) (count int64) {
	for _, partition := range w.fake.PartitionInfos(w.topic(name)) {
		count += partition.HighWatermark
	}
	return count
}

// withMarks retries a read of the marks. Each try connects anew, since a fault may have
// left connections half open.
func (w *world) withMarks(read func(context.Context, *marklog.Log, *wire.Mark) error) {
	w.t.Helper()
	w.await("the marks to be read", func() bool {
		ctx := w.t.Context()
		client, err := kafkaio.Dial(ctx, w.kafka.Addrs(), nil)
		if err != nil {
			return false
		}
		defer client.Close()
		marks := marklog.New(client, w.topic("_marks"))
		head, err := marks.Head(ctx)
		return err == nil && head.Mark != nil && read(ctx, marks, head.Mark) == nil
	})
}

// head returns the newest mark, and the state there.
func (w *world) head() (mark *wire.Mark, state *wire.State) {
	w.t.Helper()
	w.withMarks(func(ctx context.Context, marks *marklog.Log, head *wire.Mark) (err error) {
		mark = head
		state, err = marks.StateWithProgress(ctx, head)
		return err
	})
	return mark, state
}

func (w *world) kadm() *kadm.Client { return kadm.NewClient(w.admin) }

// ourSlot selects the producer's slot.
const ourSlot = " FROM pg_replication_slots WHERE database = current_database() AND slot_name LIKE 'unbottle%' AND NOT temporary"
