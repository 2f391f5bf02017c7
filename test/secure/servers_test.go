package secure

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// Every password, right or wrong, holds this word, which must never get out.
const secret = "s3cret"

func password(user string) string { return secret + "-" + user }

// servers are shared by all the tests.
type servers struct {
	authority
	postgres *pgserver.Server
	// Kafka's listeners. The tests themselves use the open one, as its superuser.
	sasl, mutual, open       string
	kafka                    *kadm.Client
	zooKeeper, openZooKeeper string
	schemas                  *httptest.Server
}

func freePort(t *testing.T) int {
	port, err := daemon.FreePort()
	require.NoError(t, err)
	return port
}

func startServers(t *testing.T) *servers {
	testenv.NeedsServer(t)
	s := &servers{authority: newAuthority(t, "server", "producer", "consumer", "operator", "stranger")}
	s.mutual, s.open = daemon.Addr(freePort(t)), daemon.Addr(freePort(t))
	securePort := freePort(t)
	var (
		starting               sync.WaitGroup
		kafka, zooKeeper       *jvm.Cluster
		kafkaErr, zooKeeperErr error
	)
	starting.Go(func() { kafka, kafkaErr = jvm.StartKafka(t.Context(), s.kafkaOptions()) })
	starting.Go(func() {
		zooKeeper, zooKeeperErr = jvm.StartZooKeeper(t.Context(), jvm.Options{Settings: map[string]string{
			"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
			"secureClientPort":  strconv.Itoa(securePort), "secureClientPortAddress": "127.0.0.1",
			"ssl.keyStore.location": s.file("server"), "ssl.trustStore.location": s.file("ca"),
		}})
	})
	starting.Wait()
	for _, cluster := range []*jvm.Cluster{kafka, zooKeeper} {
		if cluster != nil {
			t.Cleanup(cluster.Stop)
		}
	}
	require.NoError(t, errors.Join(kafkaErr, zooKeeperErr))
	s.sasl, s.zooKeeper, s.openZooKeeper = kafka.Addrs()[0], daemon.Addr(securePort), zooKeeper.Addrs()[0]
	for _, address := range []string{s.zooKeeper, s.sasl, s.mutual, s.open} {
		testenv.Eventually(t, command.Patience, address+" to open", func() bool {
			conn, err := net.Dial("tcp", address)
			return err == nil && conn.Close() == nil
		})
	}
	s.addSCRAMUsers(t)
	s.startPostgres(t)
	s.startSchemaRegistry(t)
	return s
}

func (s *servers) kafkaOptions() jvm.Options {
	const modules = "org.apache.kafka.common.security."
	return jvm.Options{Listeners: []string{"MUTUAL://" + s.mutual, "OPEN://" + s.open}, Settings: map[string]string{
		"listener.security.protocol.map": "CLIENT:SASL_SSL,MUTUAL:SSL,OPEN:PLAINTEXT,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:ANONYMOUS",
		"broker.session.timeout.ms":      "60000", // a busy machine is no outage

		"ssl.keystore.type": "PEM", "ssl.keystore.location": s.file("server"),
		"ssl.truststore.type": "PEM", "ssl.truststore.location": s.file("ca"),
		"ssl.principal.mapping.rules":          "RULE:^CN=(.*)$/$1/",
		"listener.name.mutual.ssl.client.auth": "required",

		"listener.name.client.sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.client.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.client.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.client.plain.sasl.jaas.config": fmt.Sprintf("%splain.PlainLoginModule required user_consumer=%q user_producer=%q;",
			modules, password("consumer"), password("producer")),
	}}
}

func (s *servers) addSCRAMUsers(t *testing.T) {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.open), kgo.MetadataMinAge(10*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	s.kafka = kadm.NewClient(client)
	testenv.Eventually(t, command.Patience, "the broker to add the users", func() bool {
		added, err := s.kafka.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{
			{User: "producer", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password("producer")},
			{User: "consumer", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password("consumer")},
		})
		return errors.Join(err, added.Error()) == nil
	})
}

// startPostgres lets only the superuser in without a password and TLS.
func (s *servers) startPostgres(t *testing.T) {
	s.postgres = testenv.Postgres(t, nil)
	admin := &testenv.DB{URL: s.postgres.URL("postgres")}
	pair, err := os.ReadFile(s.file("server"))
	require.NoError(t, err)
	// The server writes the file, since it must own its key.
	admin.Exec(t, fmt.Sprintf(`COPY (SELECT unnest(string_to_array('%s', E'\n'))) TO PROGRAM 'umask 077; cat > server.pem';
		ALTER SYSTEM SET ssl_cert_file = 'server.pem'; ALTER SYSTEM SET ssl_key_file = 'server.pem'; ALTER SYSTEM SET ssl = on;
		CREATE ROLE app`, pair))
	rules := "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
	require.NoError(t, os.WriteFile(filepath.Join(s.postgres.Dir, "pg_hba.conf"), []byte(rules), 0o600))
	require.NoError(t, s.postgres.Restart(t.Context()))
}

func (s *servers) startSchemaRegistry(t *testing.T) {
	registry := srfake.NewRegistry().Handler()
	s.schemas = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); user == "schemas" && given == password(user) {
			registry.ServeHTTP(w, r)
		} else {
			http.Error(w, `{"error_code":401,"message":"Unauthorized"}`, http.StatusUnauthorized)
		}
	}))
	s.schemas.TLS, s.schemas.Config.ErrorLog = s.config(t, "server"), log.New(io.Discard, "", 0)
	s.schemas.StartTLS()
	t.Cleanup(s.schemas.Close)
}

func (s *servers) schemasURL(password string) string {
	return strings.Replace(s.schemas.URL, "://", "://schemas:"+password+"@", 1)
}

// stored returns every record in Kafka and every node in ZooKeeper.
func (s *servers) stored(t *testing.T, conn *zk.Conn) string {
	var all strings.Builder
	var walk func(path string)
	walk = func(path string) {
		content, _, err := conn.Get(path)
		children, _, listErr := conn.Children(path)
		require.NoError(t, errors.Join(err, listErr))
		all.WriteString(path + string(content))
		for _, child := range children {
			walk(strings.TrimSuffix(path, "/") + "/" + child)
		}
	}
	walk("/")

	ends, err := s.kafka.ListEndOffsets(t.Context())
	require.NoError(t, errors.Join(err, ends.Error()))
	client, err := kafkaio.Dial(t.Context(), []string{s.open}, nil)
	require.NoError(t, err)
	defer client.Close()
	for topic := range ends { // each has one partition
		start, end, err := client.Bounds(t.Context(), kafkaio.Partition{Topic: topic})
		require.NoError(t, err)
		for record, err := range client.Scan(t.Context(), topic, start, end) {
			require.NoError(t, err)
			fmt.Fprintf(&all, "%s%s%s", record.Key, record.Value, record.Headers)
		}
	}
	return all.String()
}

func (s *servers) anonymousZooKeeper(t *testing.T) *zk.Conn {
	conn, _, err := zk.Connect([]string{s.openZooKeeper}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}
