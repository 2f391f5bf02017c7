package secure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/cli"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/producer"
	"github.com/unbottle/unbottle/registry"
)

const (
	ownersPublication    = "a publication of the owner's"
	producersPublication = "a publication of the producer's"
	mayCreate            = "unless the topics are created beforehand"
	newOrder             = "BEGIN; INSERT INTO orders VALUES (2, 'second'); INSERT INTO items VALUES (1, 2); COMMIT;"
)

func TestSecuredServers(t *testing.T) {
	s := startServers(t)
	t.Run("secrets from the environment", s.testEnvironment)
	t.Run("in parallel", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"command line": s.testCommandLine, "library": s.testLibrary,
			"topics made beforehand": s.testTopicsMadeBeforehand, "wrong credentials": s.testWrongCredentials,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	stored := s.stored(t, s.anonymousZooKeeper(t))
	if strings.Contains(stored, secret) || !strings.Contains(stored, "second") || !strings.Contains(stored, "/public.orders") {
		t.Errorf("Kafka and ZooKeeper should hold rows and tables but no password:\n%.4000q", stored)
	}
}

// start runs a command line, and checks in the end that it printed no password.
func start(t *testing.T, line string, more ...string) *command.Process {
	process := command.Main(cli.Run).Start(t, line+" --log-level debug", more...)
	t.Cleanup(func() { process.Omits(secret) })
	return process
}

func (p *shop) login(mechanism, user string) string {
	return fmt.Sprintf(" --kafka-ca %s --kafka-sasl %s --kafka-username %s --kafka-password %s", p.file("ca"), mechanism, user, password(user))
}

func (p *shop) inZooKeeper(certificate string) string {
	return " --namespace " + p.name + " --registry zk://" + p.zooKeeper + "/" + p.name + p.flags("zookeeper", certificate)
}

var digest = " --zookeeper-username cdc --zookeeper-password " + password("zookeeper")

func (p *shop) asProducer() string {
	return " --source " + p.sourceURL() + " --brokers " + p.sasl + p.login("scram-sha-512", "producer") + p.inZooKeeper("producer") + digest
}
func (p *shop) asConsumer() string { return p.login("plain", "consumer") + p.inZooKeeper("consumer") }
func (p *shop) asOperator() string {
	return " --brokers " + p.mutual + p.flags("kafka", "operator") + p.inZooKeeper("operator")
}

func (p *shop) applyAll(flags string) {
	p.t.Helper()
	start(p.t, "apply --target "+p.targetURL()+" --until "+p.source.LSN(p.t)+flags).Exits(0)
	p.wantMirrored()
}

func (s *servers) testCommandLine(t *testing.T) {
	p := s.newShop(t, producersPublication)
	start(t, "doctor"+p.asProducer()).Exits(1, "may not DESCRIBE topic "+p.name+"._marks", "--topic "+p.name+". --operation Read --operation Write")
	start(t, "produce --partitions 1"+p.asProducer()).Exits(3, "TOPIC_AUTHORIZATION_FAILED", "grant this principal")
	p.allow("always", mayCreate, "with --retention", "for operators")
	start(t, "doctor --target "+p.targetURL()+p.asProducer()).Exits(0)

	produce := start(t, "produce --partitions 1 --retention 1h --schema-registry "+p.schemasURL(password("schemas"))+
		" --schema-registry-ca "+p.file("ca")+p.asProducer()).Await("msg=streaming")
	p.source.Exec(t, newOrder)
	p.applyAll(p.asConsumer())
	start(t, "doctor --target "+p.targetURL()+p.asConsumer()).Exits(0)
	start(t, "doctor --brokers "+p.mutual+p.flags("kafka", "stranger")+p.inZooKeeper("stranger")).Exits(1, ". --operation Read\n")
	start(t, "doctor --source "+p.sourceURL()+p.asConsumer()).Exits(1, "may not WRITE topic")
	start(t, "verify --source "+p.sourceURL()+" --target "+p.targetURL()).Exits(0)
	start(t, "snapshot"+p.asConsumer()).Exits(3, "grant this principal")
	start(t, "snapshot --tables orders,items"+p.asOperator()).Exits(0)
	p.applyAll(p.asConsumer())
	start(t, "status --source "+p.sourceURL()+" --target "+p.targetURL()+p.asOperator()).Exits(0, "retains ", " sink ")
	node := "/" + p.name + "/unbottle/" + p.name
	if _, err := p.anonymousZooKeeper(t).Set(node, nil, -1); !errors.Is(err, zk.ErrNoAuth) {
		t.Errorf("an anonymous write to %s: %v", node, err)
	}
	produce.Stop().Exits(0).Omits("could not")

	produce = start(t, "produce --exclude items"+p.asProducer()).Await("no longer published")
	start(t, "snapshot"+p.asOperator()).Exits(0)
	produce.Stop().Exits(0)
	prune := "prune --yes --source " + p.sourceURL() + p.asOperator()
	start(t, prune).Exits(3, "._marks", "grant this principal")
	p.allow("for prune, as well")
	start(t, prune).Exits(0, "Removed:", ".public.items")

	relay := "relay --format transactions --until 0/1 --topic " + p.name + ".transactions" + p.asConsumer()
	start(t, relay).Exits(3, "grant this principal")
	p.allow("for a relay")
	start(t, relay).Exits(0)

	start(t, "produce"+p.asProducer()+p.flags("zookeeper", "stranger")+" --zookeeper-password "+password("wrong")).Exits(3, `refuses user "cdc"`)
	start(t, "drop --yes --source "+p.sourceURL()+p.asOperator()+digest).Exits(0, "slot ", "publication ", "topic ", "registry entry")
}

// testEnvironment also has the registry in Kafka, and its marks trimmed.
func (s *servers) testEnvironment(t *testing.T) {
	p := s.newShop(t, producersPublication)
	p.allow("always", mayCreate, "with --retention", "for operators")
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "secret")
		require.NoError(t, os.WriteFile(path, []byte(content+"\n"), 0o600))
		return path
	}
	for name, value := range map[string]string{
		"PGHOST": "127.0.0.1", "PGPORT": strconv.Itoa(p.postgres.Port), "PGUSER": p.cdc, "PGDATABASE": p.source.Name,
		"PGPASSFILE":           file("*:*:*:" + p.cdc + ":" + password("postgres")),
		"UNBOTTLE_TARGET_FILE": file(fmt.Sprintf("dbname=%s user=%s password='%s'", p.target.Name, p.mirror, password("postgres"))),
		"UNBOTTLE_REGISTRY":    "kafka://" + p.sasl, "UNBOTTLE_NAMESPACE": p.name, "UNBOTTLE_KAFKA_CA": p.file("ca"),
		"UNBOTTLE_KAFKA_SASL": "PLAIN", "UNBOTTLE_KAFKA_USERNAME": "producer", "UNBOTTLE_KAFKA_PASSWORD_FILE": file(password("producer")),
	} {
		t.Setenv(name, value)
	}
	doctor := "doctor --source postgres:// --brokers " + p.sasl
	start(t, doctor).Exits(1, "--topic _unbottle_registry --operation Read --operation Write")
	p.allow("with a kafka:// registry")
	start(t, doctor).Exits(0)
	line := "produce --partitions 1 --source postgres:// --brokers " + p.sasl
	produce := start(t, line).Await("msg=streaming")
	p.source.Exec(t, newOrder)
	start(t, "apply --until "+p.source.LSN(t)+p.login("scram-sha-256", "consumer")).Exits(0)
	p.wantMirrored()
	produce.Stop().Exits(0)

	produce = start(t, line+" --retention 1s")
	testenv.Eventually(t, command.Patience, "the marks to be trimmed", func() bool {
		p.source.LSN(t)
		starts, err := p.kafka.ListStartOffsets(t.Context(), p.name+"._marks")
		return err == nil && starts[p.name+"._marks"][0].Offset > 0
	})
	produce.Stop().Exits(0).Omits("could not")
	start(t, "drop --yes --source postgres:// --kafka-sasl= --kafka-username= --kafka-password= --registry kafka://"+p.mutual+
		" --brokers "+p.mutual+p.flags("kafka", "operator")).Exits(0, "registry entry")
}

func (s *servers) testLibrary(t *testing.T) {
	p := s.newShop(t, ownersPublication)
	p.allow("always", mayCreate, "with a consumer group", "for operators")
	address := "zk://" + p.zooKeeper + "/" + p.name
	producing := producer.Config{
		Source: p.sourceURL(), Publication: "shop", Brokers: []string{p.mutual}, Registry: address, Namespace: p.name, Partitions: 1,
		Kafka:          []kgo.Opt{kgo.DialTLSConfig(p.config(t, "producer"))},
		ZooKeeper:      registry.ZooKeeperConfig{Username: "cdc", Password: password("zookeeper"), TLS: p.config(t, "producer")},
		SchemaRegistry: p.schemasURL(password("schemas")), SchemaRegistryTLS: p.config(t, "producer"),
	}
	consuming := consumer.Config{
		Registry: address, Namespace: p.name, Brokers: []string{p.sasl}, ZooKeeper: registry.ZooKeeperConfig{TLS: p.config(t, "consumer")},
		Kafka: []kgo.Opt{kgo.DialTLSConfig(p.config(t, "stranger")), kgo.SASL(scram.Auth{User: "consumer", Pass: password("consumer")}.AsSha256Mechanism())},
	}
	program(t, func(ctx context.Context, log *slog.Logger) error {
		producing.Logger = log
		running, err := producer.New(producing)
		if err != nil {
			return err
		}
		return running.Run(ctx)
	}).Await("msg=streaming")
	p.source.Exec(t, newOrder)
	until, err := unbottle.ParseLSN(p.source.LSN(t))
	require.NoError(t, err)

	consume := func(group string, read func(context.Context, *consumer.Consumer, *slog.Logger) error) *command.Process {
		return program(t, func(ctx context.Context, log *slog.Logger) error {
			cfg := consuming
			cfg.Logger, cfg.Group = log, group
			c, err := consumer.Open(ctx, cfg)
			if err != nil {
				return err
			}
			defer c.Close()
			return read(ctx, c, log)
		})
	}
	consume("", func(ctx context.Context, c *consumer.Consumer, log *slog.Logger) error {
		return pgsink.Mirror(ctx, pgsink.Config{Target: p.targetURL(), Name: p.name, Source: c, Until: until, Logger: log}, pgsink.MirrorOptions{})
	}).Exits(0)
	p.wantMirrored()

	list := func(ctx context.Context, c *consumer.Consumer, log *slog.Logger) error {
		for txn, err := range c.Transactions(ctx) {
			if err != nil {
				return err
			}
			log.Info("read", "snapshot", txn.XID == 0)
		}
		return nil
	}
	consume("search", list).Await("snapshot=false").Stop().Exits(1, "context canceled")
	start(t, "status"+p.asOperator()).Exits(0, "search ")
	consume("forbidden", list).Exits(1, "READ on the group")
}

// program runs library code as if it were a command, which exits with 1 on an error.
func program(t *testing.T, run func(context.Context, *slog.Logger) error) *command.Process {
	process := command.Main(func(ctx context.Context, _ []string, _, stderr io.Writer) int {
		if err := run(ctx, slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))); err != nil {
			fmt.Fprintln(stderr, err)
			return 1
		}
		return 0
	}).Start(t, "library")
	t.Cleanup(func() { process.Omits(secret) })
	return process
}

func (s *servers) testTopicsMadeBeforehand(t *testing.T) {
	p := s.newShop(t, ownersPublication)
	p.allow("always")
	create := func(configs map[string]*string, suffixes ...string) {
		for _, suffix := range suffixes {
			_, err := p.kafka.CreateTopic(t.Context(), 1, 1, configs, p.name+suffix)
			require.NoError(t, err)
		}
	}
	flags := " --publication shop" + p.asProducer()
	create(map[string]*string{"retention.ms": new("-1")}, "._marks", "._schemas", "._requests")
	create(nil, ".public.orders")
	start(t, "doctor"+flags).Exits(1, "may not CREATE topic "+p.name+".public.items:")
	start(t, "produce"+flags).Exits(3, "create topic "+p.name+".public.items")
	create(nil, ".public.items")

	// The snapshot and the transaction each hold several times a topic's limit, even compressed.
	const rows = "INSERT INTO orders SELECT g, (SELECT string_agg(md5(g || '.' || h), '') FROM generate_series(1, %d) h) FROM generate_series(%s) g;"
	p.source.Exec(t, fmt.Sprintf(rows, 3000, "100, 130"))
	start(t, "doctor"+flags).Exits(0)
	produce := start(t, "produce"+flags).Await("msg=streaming")
	p.source.Exec(t, newOrder+fmt.Sprintf(rows, 3000, "200, 230"))
	p.applyAll(p.asConsumer())
	p.source.Exec(t, fmt.Sprintf(rows, 40_000, "300, 300"))
	produce.Exits(3, "max.message.bytes", "set that to")
}

// Each command must end by itself, which it would not if it kept trying.
func (s *servers) testWrongCredentials(t *testing.T) {
	p := s.newShop(t, producersPublication)
	p.allow("always", mayCreate)
	start(t, "produce --partitions 1"+p.asProducer()).Await("msg=streaming").Stop().Exits(0)
	fresh := s.newShop(t, producersPublication)
	fresh.allow("always", mayCreate)

	wrong, other := password("wrong"), newAuthority(t, "consumer")
	produce, tail := "produce"+p.asProducer(), "tail"+p.inZooKeeper("consumer")
	spoil := func(url string) string { return strings.Replace(url, password("postgres"), wrong, 1) }
	started := map[*command.Process]string{}
	for line, want := range map[string]string{
		produce + " --source " + spoil(p.sourceURL()):                           "check the user, the password",
		"apply --target " + spoil(p.targetURL()) + p.asConsumer():               "check the user, the password",
		"produce" + fresh.asProducer() + " --source " + p.targetURL():           "REPLICATION",
		produce + " --kafka-password " + wrong:                                  "check the Kafka user and password",
		tail + p.login("plain", "consumer") + " --kafka-password " + wrong:      "check the Kafka user and password",
		tail + p.login("plain", "consumer") + " --kafka-ca " + other.file("ca"): "unknown authority",
		tail + " --kafka-ca " + p.file("ca"):                                    "TLS and SASL settings",
		tail:                                                                    "TLS and SASL settings",
		tail + " --brokers " + p.mutual + " --kafka-ca " + p.file("ca"):         "TLS and SASL settings",
		tail + " --brokers " + p.mutual + p.flags("kafka", "stranger"):          "grant this principal",
		tail + " --registry kafka://" + p.mutual + p.flags("kafka", "stranger") + " --zookeeper-ca= --zookeeper-cert= --zookeeper-key=": "grant this principal",
		tail + " --zookeeper-ca " + other.file("ca"): "unknown authority",
		tail + " --zookeeper-cert= --zookeeper-key=": "TLS settings",
		"produce" + fresh.asProducer() + " --schema-registry-ca " + p.file("ca") + " --schema-registry " + p.schemasURL(wrong): "check its URL, user and password",
		"produce" + fresh.asProducer() + " --schema-registry " + p.schemasURL(password("schemas")):                             "unknown authority",
	} {
		started[start(t, line)] = want
	}
	for process, want := range started {
		process.Exits(3, want)
	}
}
