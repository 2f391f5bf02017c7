package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// The names of the figures that ratios refer to.
const (
	decodingFigure      = "decoding alone"
	recvlogicalFigure   = "pg_recvlogical"
	builtInFigure       = "built-in replication"
	debeziumFigure      = "Debezium, defaults"
	tunedDebeziumFigure = "Debezium, tuned"
	produceFigure       = "unbottle produce"
	applyFigure         = "unbottle apply"
	togetherFigure      = "unbottle produce and apply together"
	relayFigure         = "unbottle relay"
	bareFigure          = "bare franz-go consumer"
	reassemblyFigure    = "unbottle consumer, transactions"
	decodedFigure       = "unbottle consumer, changes decoded"
)

// A group is workloads that run together, since its ratios compare their figures.
type group struct {
	name, title string
	// long groups run one round.
	long      bool
	workloads []workload
	ratios    []ratio
}

func groups(o options) []group {
	accounts, transactions := o.scaled(1_000_000), o.scaled(200_000)
	var (
		bank    = pgbench(accounts, transactions)
		insert  = inserts(transactions)
		copied  = snapshot(o.scaled(1_000_000))
		alone   = steadyLoad(0)
		crowded = steadyLoad(o.scaled(1000 / partitionsPerTable))
		tables  = manyTables(o.scaled(1000), o.scaled(100_000))
	)
	endToEnd := func(w workload) ratio {
		return w.ratio("time of produce and apply together / built-in replication", seconds, togetherFigure, builtInFigure)
	}
	return []group{{
		name: "pgbench", title: "A pgbench backlog",
		workloads: []workload{bank.by(decoding, recvlogical, builtIn, tunedDebezium, defaultDebezium, inTurn, together, reassembly)},
		ratios: []ratio{
			bank.ratio("time of produce / pg_recvlogical", seconds, produceFigure, recvlogicalFigure),
			bank.ratio("rate of produce / tuned Debezium", seconds, tunedDebeziumFigure, produceFigure),
			bank.ratio("memory of produce / tuned Debezium", peakMB, produceFigure, tunedDebeziumFigure),
			bank.ratio("time of apply / built-in replication", seconds, applyFigure, builtInFigure),
			endToEnd(bank),
			bank.ratio("rate of reassembly / bare consumer", seconds, bareFigure, reassemblyFigure),
			bank.ratio("the same with every change decoded", seconds, bareFigure, decodedFigure),
		},
	}, {
		name: "relay", title: "The relay on a pgbench backlog",
		workloads: []workload{bank.by(relayInTurn)},
		ratios:    []ratio{bank.ratio("time of relay / produce", seconds, relayFigure, produceFigure)},
	}, {
		name: "inserts", title: "Inserts only, where folding cannot help",
		workloads: []workload{insert.by(builtIn, inTurn, together)},
		ratios:    []ratio{endToEnd(insert)},
	}, {
		name: "unique", title: "A secondary unique index, where folding is unsafe",
		workloads: []workload{uniqueIndex(o.scaled(100_000), o.scaled(100_000)).by(builtIn, inTurn)},
	}, {
		name: "wide", title: "Rows of 2 KB",
		workloads: []workload{wideRows(o.scaled(50_000)).by(builtIn, inTurn)},
	}, {
		name: "snapshot", title: "A snapshot, from source to target",
		workloads: []workload{copied.by(builtInSnapshot, snapshotTogether)},
		ratios:    []ratio{copied.ratio("time of the snapshot / built-in replication", seconds, togetherFigure, builtInFigure)},
	}, {
		name: "latency", title: "Latency from commit to applied",
		workloads: []workload{alone.by(builtInLatency, unbottleLatency), crowded.by(unbottleLatency)},
		ratios: []ratio{
			alone.ratio("median latency / built-in replication", p50, togetherFigure, builtInFigure),
			{"median latency with / without idle partitions", p50, crowded.figure(togetherFigure), alone.figure(togetherFigure)},
		},
	},
		tenfold("pgbench-10x", "Ten times the pgbench backlog", bank, pgbench(accounts, 10*transactions), inTurn),
		tenfold("inserts-10x", "Ten times the inserts", insert, inserts(10*transactions), inTurn),
		tenfold("big-transaction", "One large transaction", oneTransaction(2*accounts), oneTransaction(20*accounts), inTurn),
		tenfold("big-snapshot", "A large snapshot", snapshot(2*accounts), snapshot(20*accounts), snapshotInTurn),
		{name: "tables", title: "Many tables", long: true, workloads: []workload{tables.by(inTurn)}},
	}
}

// tenfold shows what ten times the work costs in time and memory.
func tenfold(name, title string, small, large workload, c contender) group {
	g := group{name: name, title: title, long: true, workloads: []workload{small.by(c), large.by(c)}}
	for _, what := range []string{produceFigure, applyFigure} {
		figure, baseline := large.figure(what), small.figure(what)
		g.ratios = append(g.ratios,
			ratio{"time of " + what + ", large / small", seconds, figure, baseline},
			ratio{"memory of " + what + ", large / small", peakMB, figure, baseline})
	}
	return g
}

func (g group) contenderNames() (names []string) {
	for _, w := range g.workloads {
		for _, c := range w.contenders {
			if !slices.Contains(names, c.name) {
				names = append(names, c.name)
			}
		}
	}
	return names
}

func (g group) run(ctx context.Context, l *lab) (*result, error) {
	r := &result{Title: g.title, Setting: l.setting, Date: time.Now().Format(time.DateOnly)}
	for _, w := range g.workloads {
		t := &trial{workload: w, lab: l, result: r, rounds: l.rounds}
		if g.long {
			t.rounds = 1
		}
		if err := t.run(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
	}
	r.compare(g.ratios)
	return r, nil
}
