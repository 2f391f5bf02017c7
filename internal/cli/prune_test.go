package cli

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

const createStaging = "BEGIN; CREATE TABLE staging (id int PRIMARY KEY, note text); INSERT INTO staging VALUES (1, '%'); COMMIT"

// stage creates a table with one row, and waits until a tail has shown it.
func (p *pipeline) stage(note string) {
	p.source.Exec(p.t, strings.Replace(createStaging, "%", note, 1))
	p.run("tail").Await("note=" + note).Stop()
}

// unstage drops that table, and waits until the namespace has let it go.
func (p *pipeline) unstage() {
	p.source.Exec(p.t, "DROP TABLE staging")
	p.eventually("the table to leave", func() bool { return len(p.status("").Tables) == 2 })
}

// keepWriting makes marks come often, which an idle producer writes only every ten seconds.
func (p *pipeline) keepWriting() {
	conn := p.source.Connect(p.t)
	ctx, stop := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		for retry.Sleep(ctx, 100*time.Millisecond) == nil {
			_, _ = conn.Exec(ctx, "INSERT INTO items SELECT count(*) FROM items") // it fails only at the end
		}
	})
	p.t.Cleanup(func() {
		stop()
		writer.Wait()
	})
}

func TestPruneKeepsWhatIsNeeded(t *testing.T) {
	p := newPipeline(t)
	p.createTopic(".public.foreign")
	producer := p.stream("")
	p.applyAll("").Exits(exitOK)
	p.stage("once")
	p.applyAll("").Exits(exitOK)
	p.source.Exec(t, "INSERT INTO staging VALUES (2, 'unread')")
	p.run("tail").Await("note=unread").Stop()
	p.unstage()
	topic, all := p.name+".public.staging", p.topics()

	p.run("prune SOURCE --yes").Exits(exitOK, topic+", since a new consumer would read it: run `unbottle snapshot`", "No topic")
	p.run("snapshot").Exits(exitOK)
	p.run("prune SOURCE TARGET --yes").Exits(exitOK, topic+", since sink "+p.name+" has yet to read it", "No topic")
	p.source.Exec(t, "INSERT INTO orders VALUES (2, 'second')")
	p.applyAll("").Exits(exitOK)
	p.run("prune TARGET").Exits(exitOK, "Would remove:\n  topic "+topic+"\nRun again", "table public.staging in database "+p.target.Name)
	p.run("prune --yes").Exits(exitUsage, "give --source")
	p.run("prune --yes --source "+p.target.URL).Exits(exitFailed, "belongs to database")
	equal(t, "the topics", p.topics(), all)

	producer.Stop().Exits(exitOK)
	p.run("prune SOURCE TARGET --yes").Exits(exitOK, "Removed:\n  topic "+topic+"\n")
	equal(t, "the topics", p.topics(), strings.Replace(all, " NS.public.staging", "", 1))
	equal(t, "the mirror's table", p.target.Query(t, "SELECT count(*) FROM staging"), "2")
	p.run("tail").Await("note=second")
}

func TestPruneBesideAProducerWhileTheTableReturns(t *testing.T) {
	p := newPipeline(t)
	producer, standby := p.stream(""), p.produce("").Await("standing by")
	tail := p.run("tail").Await("note=first")
	p.keepWriting()
	p.stage("once")
	tail.Await("note=once")
	p.unstage()
	p.run("snapshot").Exits(exitOK)

	// The table returns at the worst moment: after the last look at the marks.
	conn, returned := p.source.Connect(t), make(chan error, 1)
	p.kafka.ControlKey(kmsg.DeleteTopics.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		p.kafka.DropControl()
		p.kafka.SleepControl(func() {
			_, err := conn.Exec(context.Background(), strings.Replace(createStaging, "%", "again", 1))
			returned <- err
			time.Sleep(2 * time.Second) // in which a producer that still ran would publish it
		})
		return nil, nil, false
	})
	p.run("prune SOURCE --yes").Exits(exitOK, "Removed:", ".public.staging")
	require.NoError(t, <-returned)

	tail.Await("note=again")
	p.applyAll("").Exits(exitOK)
	equal(t, "a new mirror's table", p.target.Query(t, "TABLE staging"), "1|again")
	p.run("prune TARGET").Exits(exitOK, "No topic").Omits("staging")
	producer.Stop().Exits(exitOK)
	standby.Stop().Exits(exitOK)
}
