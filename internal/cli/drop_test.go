package cli

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDrop(t *testing.T) {
	p := newPipeline(t)
	p.createTopic(".all")
	p.createTopic(".public.foreign")
	p.source.Exec(t, "CREATE PUBLICATION theirs; CREATE TABLE gone (id int PRIMARY KEY); INSERT INTO gone VALUES (1)")
	producer := p.stream("")
	p.source.Exec(t, "DROP TABLE gone")
	tail, apply := p.run("tail").Await("note=first"), p.run("apply TARGET --evolve")
	p.awaitMirror()
	p.run("drop SOURCE --yes").Exits(exitFailed, "is running")
	p.run("drop --without-source --yes").Exits(exitFailed, "is running (pid")
	producer.Stop().Exits(exitOK)

	topics, traces := p.topics(), p.traces()
	p.run("drop SOURCE").Exits(exitOK, "Would remove:", "slot unbottle_", "publication unbottle_", ".public.gone", "registry entry").
		Omits("foreign", "theirs", p.name+".all")
	p.run("drop --yes --source "+p.target.URL).Exits(exitFailed, "belongs to database")
	equal(t, "the topics after a dry run", p.topics(), topics)
	equal(t, "the source after a dry run", p.traces(), traces)

	// This drop gets as far as the marks.
	p.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DeleteTopics}, Topic: p.name + ".public.orders", Err: kerr.TopicAuthorizationFailed, Count: 1})
	p.run("drop SOURCE --yes").Exits(exitFailed, "run the same drop again")
	tail.Exits(exitBroken, "namespace is gone")
	apply.Exits(exitBroken, "namespace is gone")
	p.run("drop SOURCE --yes").Exits(exitOK, "Removed:", ".public.orders")
	equal(t, "the topics", p.topics(), "_unbottle_registry NS.all NS.public.foreign")
	equal(t, "the source", p.traces(), "publication")
	equal(t, "the target", p.target.Query(t, allOrders), "1|first")
	p.run("drop SOURCE --yes --brokers "+p.brokers).Exits(exitFailed, "nothing to drop")

	// The name is free again, but the sink's position is not of the new namespace.
	p.stream("")
	p.applyAll("").Exits(exitBroken, "position does not match")
	p.applyAll("--resnapshot").Exits(exitOK)
}

func TestDropFindsTheTopicsOfAStartThatFailedHalfway(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "CREATE TABLE refused (id int PRIMARY KEY)")
	p.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Topic: p.name + ".public.refused", Err: kerr.TopicAuthorizationFailed, Count: -1})
	p.produce("").Exits(exitFailed, ".public.refused")
	if !strings.Contains(p.topics(), ".public.orders") { // the refusal may have cut its making short
		p.createTopic(".public.orders")
	}
	p.run("drop SOURCE --yes").Exits(exitOK, ".public.orders")
	equal(t, "the topics", p.topics(), "_unbottle_registry")
}

func TestDropLeavesAnOwnersPublication(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "CREATE PUBLICATION theirs FOR TABLE orders")
	p.stream("--publication theirs --layout single").Stop().Exits(exitOK)
	p.createTopic(".public.orders")
	p.run("drop SOURCE --yes").Exits(exitOK, p.name+".all")
	equal(t, "the topics", p.topics(), "_unbottle_registry NS.public.orders")
	equal(t, "the source", p.traces(), "publication")
}
