package main

import (
	"context"
	"errors"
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
	ddlFigure           = "unbottle together, with --ddl"
	relayFigure         = "unbottle relay"
	bareFigure          = "bare franz-go consumer"
	reassemblyFigure    = "unbottle consumer, transactions"
	decodedFigure       = "unbottle consumer, changes decoded"
)

// A group is workloads that run together, since its ratios compare their figures.
type group struct {
	name, title string
	// once is for a group that has no ratio, and takes long to prepare.
	once bool
	// delayed groups reach the source over the delayed link.
	delayed   bool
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
		unique  = uniqueIndex(o.scaled(100_000), o.scaled(100_000))
		wide    = wideRows(o.scaled(50_000))
		tables  = manyTables(o.scaled(1000), o.scaled(100_000))
	)
	endToEnd := func(w workload) ratio {
		return w.ratio("time of produce and apply together / built-in replication", seconds, togetherFigure, builtInFigure)
	}
	applying := func(w workload) ratio {
		return w.ratio("time of apply / built-in replication", seconds, applyFigure, builtInFigure)
	}
	medianLatency := func(w workload) ratio {
		return w.ratio("median latency / built-in replication", p50, togetherFigure, builtInFigure)
	}
	return []group{{
		name: "pgbench", title: "A pgbench backlog",
		workloads: []workload{bank.by(decoding, recvlogical, builtIn, tunedDebezium, defaultDebezium, inTurn, together, reassembly)},
		ratios: []ratio{
			bank.ratio("time of produce / pg_recvlogical", seconds, produceFigure, recvlogicalFigure),
			bank.rate("rate of produce / tuned Debezium", produceFigure, tunedDebeziumFigure),
			bank.ratio("memory of produce / tuned Debezium", peakMB, produceFigure, tunedDebeziumFigure),
			applying(bank),
			endToEnd(bank),
			bank.rate("rate of reassembly / bare consumer", reassemblyFigure, bareFigure),
			bank.rate("the same with every change decoded", decodedFigure, bareFigure),
		},
	}, {
		name: "relay", title: "The relay on a pgbench backlog",
		workloads: []workload{bank.by(relayInTurn)},
		ratios:    []ratio{bank.ratio("time of relay / produce", seconds, relayFigure, produceFigure)},
	}, {
		// It has its own source, so that no peer meets the event triggers.
		name: "ddl", title: "What --ddl costs while no migration runs",
		workloads: []workload{bank.by(together, togetherWithDDL)},
		ratios:    []ratio{bank.ratio("time of produce and apply together, with / without `--ddl`", seconds, ddlFigure, togetherFigure)},
	}, {
		name: "delay", title: "A source about a millisecond away", delayed: true,
		workloads: []workload{bank.delayed().by(recvlogical, builtIn, together), alone.delayed().by(builtInLatency, unbottleLatency)},
		ratios: []ratio{
			bank.delayed().ratio("time of produce and apply together / pg_recvlogical", seconds, togetherFigure, recvlogicalFigure),
			endToEnd(bank.delayed()),
			medianLatency(alone.delayed()),
		},
	}, {
		name: "inserts", title: "Inserts only, where folding cannot help",
		workloads: []workload{insert.by(builtIn, inTurn, together)},
		ratios:    []ratio{endToEnd(insert)},
	}, {
		name: "unique", title: "A table with a secondary unique index",
		workloads: []workload{unique.by(builtIn, inTurn)},
		ratios:    []ratio{applying(unique)},
	}, {
		name: "wide", title: "Rows of 2 KB",
		workloads: []workload{wide.by(builtIn, inTurn)},
		ratios:    []ratio{applying(wide)},
	}, {
		name: "snapshot", title: "A snapshot, from source to target",
		workloads: []workload{copied.by(builtInSnapshot, snapshotTogether, snapshotWithDDL)},
		ratios: []ratio{
			copied.ratio("time into existing tables / built-in replication", seconds, togetherFigure, builtInFigure),
			copied.ratio("time into an empty database with `--ddl` / built-in replication", seconds, ddlFigure, builtInFigure),
		},
	}, {
		name: "latency", title: "Latency from commit to applied",
		workloads: []workload{alone.by(builtInLatency, unbottleLatency), crowded.by(unbottleLatency)},
		ratios: []ratio{
			medianLatency(alone),
			alone.ratio("p99 latency / built-in replication", p99, togetherFigure, builtInFigure),
			{what: "median latency with / without them", metric: p50, figure: crowded.figure(togetherFigure), baseline: alone.figure(togetherFigure)},
		},
	},
		tenfold("pgbench-10x", "Ten times the pgbench backlog", bank, pgbench(accounts, 10*transactions), inTurn),
		tenfold("inserts-10x", "Ten times the inserts", insert, inserts(10*transactions), inTurn),
		tenfold("big-transaction", "One large transaction", oneTransaction(2*accounts), oneTransaction(20*accounts), inTurn),
		tenfold("big-snapshot", "A large snapshot", snapshot(2*accounts), snapshot(20*accounts), snapshotInTurn),
		{name: "tables", title: "Many tables", once: true, workloads: []workload{tables.by(inTurn)}},
	}
}

// tenfold shows what ten times the work costs in time and memory.
func tenfold(name, title string, small, large workload, c contender) group {
	g := group{name: name, title: title, workloads: []workload{small.by(c), large.by(c)}}
	for _, what := range []string{produceFigure, applyFigure} {
		figure, baseline := large.figure(what), small.figure(what)
		g.ratios = append(g.ratios,
			ratio{what: "time of " + what + ", large / small", metric: seconds, figure: figure, baseline: baseline, growth: true},
			ratio{what: "memory of " + what + ", large / small", metric: peakMB, figure: figure, baseline: baseline, growth: true})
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

func (g group) run(ctx context.Context, l *lab) (r *result, err error) {
	r = &result{Title: g.title, Setting: l.setting, Date: time.Now().Format(time.DateOnly)}
	path := link{host: l.source.Host}
	if g.delayed {
		if path, err = l.delayLink(ctx); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, path.forwarder.stop()) }()
	}
	if r.RoundTrip, err = roundTrip(ctx, path.url(l.source, "postgres")); err != nil {
		return nil, err
	}
	for _, w := range g.workloads {
		t := &trial{workload: w, lab: l, link: path, result: r, rounds: l.rounds}
		if g.once {
			t.rounds = 1
		}
		if err := t.run(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
	}
	r.compare(g.ratios)
	return r, nil
}
