package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestDoctorNamesWALLevel(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t, map[string]string{"wal_level": "replica"}).URL("postgres")
	start(t, "doctor --source "+url).Exits(exitFound, `wal_level is "replica"`, "ALTER SYSTEM SET wal_level = logical")
	wantShape(t, start(t, "doctor --json --source "+url).Exits(exitFound).Stdout(), "[{area:string level:string text:string}]")
}

func TestDoctorChangesNothingAndItsRemediesWork(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "CREATE TABLE log (line text)")
	doctor := "doctor SOURCE TARGET --brokers " + p.brokers
	p.run(doctor+" --evolve").Exits(exitFound, "no usable replica identity on public.log")
	p.run(doctor+" --evolve --tables ordres").Exits(exitFound, `did you mean "public.orders"?`)
	p.run(doctor+" --evolve --keyless full").Exits(exitOK, "can publish 3 tables", "can mirror 3 tables")
	report := p.run(doctor+" --exclude log").Exits(exitFound, "the target lacks public.orders").Stdout()

	equal(t, "the topics", p.topics(), "")
	equal(t, "slots and publications", p.traces(), "")
	equal(t, "log's identity", p.source.Query(t, "SELECT relreplident FROM pg_class WHERE relname = 'log'"), "d")
	equal(t, "the target's objects", p.target.Query(t, `SELECT relname FROM pg_class WHERE oid >= 16384
		UNION ALL SELECT nspname FROM pg_namespace WHERE oid >= 16384`), "")

	for line := range strings.Lines(report) {
		if strings.HasPrefix(line, " ") {
			p.target.Exec(t, line)
		}
	}
	p.run(doctor + " --exclude log").Exits(exitOK)
}

func TestDoctorPassesOnlyIfProduceWouldStart(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "CREATE PUBLICATION theirs FOR TABLE orders")
	doctor := "doctor SOURCE --brokers " + p.brokers + " "
	bothRefuse := func(flags string, code int, text string) {
		t.Helper()
		p.run(doctor+flags).Exits(exitFound, text)
		p.produce(flags).Exits(code, text)
	}
	bothRefuse("--replicas 2", exitFailed, "--replicas")
	p.run(doctor+"--partitions 0").Exits(exitUsage, "number of partitions")

	policy := p.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Topic: "_unbottle_registry", Err: kerr.PolicyViolation, Count: -1})
	bothRefuse("", exitFailed, "create topic _unbottle_registry")
	policy.Remove()

	p.stream("").Stop().Exits(exitOK)
	p.run(doctor).Exits(exitOK)
	bothRefuse("--layout single", exitFailed, "layout")
	bothRefuse("--publication theirs", exitBroken, "follows publication")
	require.NoError(t, p.kafka.DeleteTopic(p.name+"._marks"))
	bothRefuse("", exitBroken, "has no marks")
	p.stream("--reseed")
	p.run(doctor).Exits(exitOK)
}

func TestTopicsMadeByAnAdministrator(t *testing.T) {
	p := newPipeline(t)
	doctor := "doctor SOURCE --brokers " + p.brokers
	remake := func(suffix string, settings ...string) {
		_, _ = p.admin.DeleteTopic(t.Context(), p.name+suffix) // it may not be there
		p.createTopic(suffix, settings...)
	}
	remake("._marks", "retention.ms=604800000")
	p.run(doctor).Exits(exitFound, "set retention.ms=-1")
	p.produce("").Exits(exitFailed, "set retention.ms=-1")

	remake("._marks", "retention.ms=-1")
	remake(".public.orders", "cleanup.policy=compact")
	p.createTopic(".not.ours", "cleanup.policy=compact")
	p.run(doctor).Exits(exitFound, "public.orders is compacted").Omits("not.ours")
	p.produce("").Exits(exitFailed, "public.orders is compacted", "cleanup.policy=delete")
	equal(t, "slots and publications", p.traces(), "")

	remake(".public.orders")
	p.run(doctor).Exits(exitOK)
	p.stream("")
	p.source.Exec(t, "INSERT INTO orders SELECT g, md5(g::text) FROM generate_series(2, 100) g")
	p.applyAll("").Exits(exitOK)
	p.awaitMirror()
}
