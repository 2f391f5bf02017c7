package chaos

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

var (
	seedFlag   = flag.Uint64("seed", 1, "seed of the faults and the workload; 0 picks one")
	faultsFlag = flag.Int("faults", 15, "how many faults to strike")
	longFlag   = flag.Bool("long", false, "use three brokers and three ZooKeepers, and also faults that outlast timeouts")
)

// storm is a world on real servers, with standbys and something that restarts
// what is killed.
type storm struct {
	*world
	random           *rand.Rand
	brokers, keepers *cluster
	zooKeeper        faultproxy.Network

	producers, appliers [2]*process
	consumer            *process
	struck              map[string]int
	struckAt            []time.Time

	// Only a consumer that starts at a restating snapshot reads it, so each gets a newcomer.
	newcomer  *process
	newcomers []*transcript
	baseAt    int64
	// afterRound, if set, is a fault that the others of its round got in the way of.
	afterRound func()
}

func TestRandomFaults(t *testing.T) {
	t.Parallel()
	seed := *seedFlag
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("seed %d", seed)
	defer func() {
		if t.Failed() {
			t.Logf("the same faults again: go test ./test/chaos -run RandomFaults -timeout 0 -seed %d -faults %d -long=%v -ddl=%v", seed, *faultsFlag, *longFlag, *ddlFlag)
		}
	}()
	s := newStorm(t, seed)
	stop := s.load(seed)
	s.revive()
	s.awaitBackfill(func() {}) // the first round falls on the first snapshot
	for count := 0; count < *faultsFlag; {
		count += s.round(*faultsFlag - count)
	}
	s.await("the backfills to end", func() bool {
		mark, state := s.head()
		return len(mark.Joining)+len(state.Backfills)+len(state.Requested) == 0 && !state.Restating
	})
	s.welcome()
	seen := stop()
	s.check(seen...)
	s.checkNewcomers()
	if len(seen) < 2 {
		t.Error("the target was never seen to change")
	}
	s.summarize(seed, len(seen))
}

func newStorm(t *testing.T, seed uint64) *storm {
	nodes := 1
	if *longFlag {
		nodes = 3
	}
	s := &storm{random: rand.New(rand.NewPCG(seed, 0)), struck: map[string]int{}, baseAt: wire.None}
	s.world = newWorld(t, ownDatabase(t, testenv.Postgres(t, nil)), ownDatabase(t, testenv.Postgres(t, nil)))
	s.source.Query(t, addFiles("files", 1, busyRows)+";"+addTallies(1000))
	for n := range 1 + *faultsFlag/faultsPerGuest {
		s.guests = append(s.guests, guest(n+1))
		create := "CREATE TABLE " + guest(n+1) + " (LIKE files INCLUDING ALL)"
		if s.source.Query(t, create); !s.ddl {
			s.target.Query(t, create)
		}
	}
	var kafka faultproxy.Network
	s.brokers, kafka = newBrokers(t, nodes)
	s.keepers = newCluster(t, jvm.StartZooKeeper, jvm.Options{
		Nodes: nodes, Settings: map[string]string{"maxSessionTimeout": fmt.Sprint(zooKeeperSession.Milliseconds())},
	})
	for _, addr := range s.keepers.Addrs() {
		s.zooKeeper = append(s.zooKeeper, faultproxy.New(t, addr))
	}
	s.useKafka(kafka, "zk://"+strings.Join(s.zooKeeper.Addrs(), ","))
	s.supervise = s.revive
	return s
}

// revive restarts what was killed, or was started while a server was away. No
// other exit is excused.
func (s *storm) revive() {
	down := func(p *process) bool {
		if p == nil || p.Running() {
			return p == nil
		}
		if !p.expected && (p.cmd.ProcessState.ExitCode() != exitFailed || p.cameUp()) {
			s.t.Fatalf("%s gave up (%v)", p.name, p.cmd.ProcessState)
		}
		p.expected = true
		return true
	}
	for i := range 2 {
		if down(s.producers[i]) {
			s.producers[i] = s.produce(s.produceFlags()...)
		}
		if down(s.appliers[i]) {
			s.appliers[i] = s.apply()
		}
	}
	if down(s.consumer) {
		s.consumer = s.tail()
	}
	if s.newcomer != nil && down(s.newcomer) {
		s.newcomer = s.tailInto(s.newcomers[len(s.newcomers)-1])
	}
}

// round strikes a few faults that overlap, heals them, and waits for the stream to
// flow again, so that the next ones have something to break. It returns how many.
func (s *storm) round(most int) int {
	faults := pickFaults(s.random, min(most, 2+s.random.IntN(6)), *longFlag)
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
		s.struck[f.name]++
	}
	names = append(names, s.openBackfills())
	switch s.random.IntN(10) {
	case 0, 1, 2:
		names = append(names, "during a large transaction")
		s.commit(rewriteDocuments([]string{"DELETE FROM", "TRUNCATE"}[s.random.IntN(2)], 2500))
	case 3, 4:
		names = append(names, "during a migration")
		if s.ddl { // its rows come with it
			s.commit(promotion)
		} else {
			s.awaitBackfill(func() { s.commit(promotion) })
		}
		s.source.SetDelay(100 * time.Millisecond) // or so small a table's would be over at once
	case 5:
		names = append(names, "after a new column")
		s.commit(addColumn(s.random.IntN(50)))
	}
	s.t.Logf("%s %s", time.Now().Format("15:04:05.000"), strings.Join(names, "; "))
	var heals []func()
	for _, f := range faults {
		s.struckAt = append(s.struckAt, time.Now())
		// What a fault draws may depend on timing, and must not shift the schedule.
		heals = append(heals, f.strike(s, rand.New(rand.NewPCG(s.random.Uint64(), 0))))
		time.Sleep(time.Duration(s.random.IntN(200)) * time.Millisecond)
	}
	time.Sleep(time.Duration(s.random.IntN(500)) * time.Millisecond)
	s.random.Shuffle(len(heals), func(i, j int) { heals[i], heals[j] = heals[j], heals[i] })
	for _, heal := range heals {
		if heal != nil {
			heal()
		}
	}
	s.source.SetDelay(0)
	if s.afterRound != nil {
		s.afterRound()
		s.afterRound = nil
	}
	if took := s.catchUp(); took > 10*time.Second {
		s.t.Logf("recovered after %v", took.Round(time.Second))
	}
	s.welcome()
	return len(faults)
}

// commit gives up on a lock that the session of a cut-off read still holds.
func (s *storm) commit(script string) {
	conn, err := pgx.Connect(s.t.Context(), s.source.URL+"&lock_timeout=900")
	require.NoError(s.t, err)
	defer conn.Close(s.t.Context())
	if err := conn.PgConn().Exec(s.t.Context(), script).Close(); !retry.Transient(err) {
		s.t.Fatal(err)
	}
}

func (s *storm) summarize(seed uint64, states int) {
	var logs strings.Builder
	for _, p := range s.processes {
		logs.WriteString(p.log())
	}
	count := func(text string) int { return strings.Count(logs.String(), text) }
	for _, name := range slices.Sorted(maps.Keys(s.struck)) {
		s.t.Logf("%4d %s", s.struck[name], name)
	}
	snapshots := slices.DeleteFunc(slices.Clone(s.output.lines), func(d delivered) bool { return d.xid != 0 })
	during := s.faultsDuringBackfills()
	s.t.Logf("seed %d passed %d faults, %d of them while a backfill was open: %d transactions, %d snapshots, %d new consumers, "+
		"%d tables that joined, %d states of the target, %d epochs, %d abandoned backfills",
		seed, *faultsFlag, during, len(s.output.lines)-len(snapshots), len(snapshots), len(s.newcomers),
		s.newestGuest.Load(), states, count("opened an epoch"), count("backfill is abandoned"))
	if 3*during < 2**faultsFlag {
		s.t.Error("fewer than two thirds of the faults struck while a backfill was open")
	}
}
