//go:build upgrade

package compat

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

func TestUpgradeUncoversNoColumn(t *testing.T) {
	released, s := buildRelease(t), newSite(t, testenv.Namespace(t), testenv.FakeKafka(t).ListenAddrs())
	s.source.Exec(t, shopSchema)
	producer := s.run(current, "produce SOURCE --exclude-columns orders.note").Await("msg=streaming")
	s.source.Exec(t, "INSERT INTO orders VALUES (2)") // so that the last mark has no state
	s.run(current, "tail --until "+s.source.LSN(t)).Exits(exitOK)
	producer.Stop().Exits(exitOK)
	s.run(released, "produce SOURCE --reseed").Exits(exitFailed, upgrade)
}

// The last marks here say all in their keys, which the first release does not read.
func releasedStopsAtKeyedMarks(t *testing.T, released command.Main) {
	s := stoppedSite(t)
	producer := s.run(current, "produce SOURCE").Await("msg=streaming")
	s.source.Exec(t, "INSERT INTO orders VALUES (2)")
	s.run(current, "apply TARGET --until "+s.source.LSN(t)).Exits(exitOK)
	producer.Stop().Exits(exitOK)
	before, marks := s.traces(), s.marks()
	at := fmt.Sprint("offset ", marks[len(marks)-1].At, " ")
	for _, line := range []string{"tail", "apply TARGET --resnapshot", "status", "produce SOURCE", "produce SOURCE --reseed"} {
		s.run(released, line).Exits(exitFailed, upgrade, at).Omits("data loss")
	}
	require.Equal(t, before, s.traces())
}

func TestUpgrade(t *testing.T) {
	released := buildRelease(t)
	t.Run("a new namespace", func(t *testing.T) { releasedStopsAtKeyedMarks(t, released) })
	t.Run("messages", func(t *testing.T) { releasedStopsAtMessages(t, released) })
	s := newSite(t, testenv.Namespace(t), testenv.Kafka(t))
	s.registry = "zk://" + testenv.ZooKeeper(t)
	s.source.Exec(t, shopSchema+`;
		CREATE TYPE mood AS ENUM ('good', 'bad');
		CREATE DOMAIN price AS numeric(10,2);
		CREATE TABLE items (id int PRIMARY KEY, mood mood, moods mood[], price price, gone int);
		INSERT INTO items VALUES (1, 'good', '{bad}', 9.99, 0);
		ALTER TABLE items DROP gone, ADD stock int DEFAULT 7;
		CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10);
		INSERT INTO events VALUES (1)`)
	s.target.Exec(t, "CREATE TYPE mood AS ENUM ('good', 'bad')")
	orders := 1
	write := func() string {
		orders++
		s.source.Exec(t, fmt.Sprintf("BEGIN; INSERT INTO orders VALUES (%d, 'order-%[1]d'); UPDATE items SET stock = stock + 1; COMMIT", orders))
		return fmt.Sprintf(`"order-%d"`, orders)
	}
	mirrored := func() bool {
		const query = "SELECT * FROM orders ORDER BY id; TABLE items; TABLE events"
		return s.source.Query(t, query) == s.target.Query(t, query)
	}

	producer := s.run(released, "produce SOURCE").Await("msg=streaming")
	s.run(released, "apply TARGET --evolve --until "+s.source.LSN(t)).Exits(exitOK)
	sink, tail := s.run(released, "apply TARGET --evolve"), s.run(released, "tail --json").Await("first")
	tail.Await(write())
	takeOver := func(build command.Main) {
		successor := s.run(build, "produce SOURCE").Await("standing by")
		producer.Stop().Exits(exitOK)
		write()
		producer = successor.Await("msg=streaming")
		s.source.Exec(t, "CREATE INDEX ON orders (note)") // makes it compare the catalog with the state
		tail.Await(write())
		testenv.Eventually(t, command.Patience, "the released sink to catch up", mirrored)
	}

	// Released readers go on through an upgrade, a step back, and the upgrade again.
	for _, build := range []command.Main{current, released, current} {
		takeOver(build)
	}
	marks := s.marks()
	require.Len(t, slices.DeleteFunc(slices.Clone(marks), func(m *wire.Mark) bool { return m.Kind != wire.KindSnapshot }), 1, "snapshots")
	for _, mark := range marks {
		require.Equal(t, 1, mark.Version)
		require.Empty(t, mark.Stale)
	}

	// They stop at the first backfill, with all that came before it.
	tail.Await(write())
	s.run(current, "snapshot --tables items").Exits(exitOK)
	for _, reader := range []*command.Process{tail, sink} {
		reader.Exits(exitFailed, upgrade).Omits("data loss")
	}
	require.True(t, mirrored())
	before := jsonLines(t, tail.Stdout())
	require.Len(t, before, orders, "the snapshot and each later order")

	// An upgraded reader goes on from their positions.
	write()
	until := " --until " + s.source.LSN(t)
	s.run(current, "apply TARGET"+until).Exits(exitOK)
	require.True(t, mirrored())
	after := jsonLines(t, s.run(current, "tail --json --from "+before[len(before)-1]["position"].(string)+until).Exits(exitOK).Stdout())
	whole := jsonLines(t, s.run(current, "tail --json"+until).Exits(exitOK).Stdout())
	require.Len(t, after, 2, "the new snapshot and the last order")
	require.Equal(t, whole[len(before):], after)

	// Only the table that was asked for has been read again, and the old producer cannot come back.
	marks = s.marks()
	require.Equal(t, wire.Version, marks[len(marks)-1].Version, "marks stay small after the backfill")
	for _, mark := range marks {
		for _, chunk := range mark.Chunks {
			require.Equal(t, "items", chunk.Table.Name)
		}
	}
	producer.Stop().Exits(exitOK)
	s.run(released, "produce SOURCE --reseed").Exits(exitFailed, upgrade)
}
