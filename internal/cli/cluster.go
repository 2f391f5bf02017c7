package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/registry"
)

// cluster holds the flags that say where the registry and Kafka are, and how to
// get in.
type cluster struct {
	registry, namespace string
	brokers             list

	kafkaTLS, zooKeeperTLS              tlsFlags
	mechanism, kafkaUser, kafkaPassword string
	zooKeeperUser, zooKeeperPassword    string
}

const overrideBrokers = "Kafka `addresses` to use instead of the registered ones"

// locate adds the required --registry and --namespace.
func (c *cluster) locate(command *cobra.Command) {
	c.registryFlag(command.Flags())
	c.namespaceFlag(command.Flags())
	requireFlags(command, "registry", "namespace")
}

func (c *cluster) registryFlag(flags *pflag.FlagSet) {
	flags.StringVar(&c.registry, "registry", "", "`address` of the registry: zk://HOSTS[/chroot] or kafka://HOSTS")
}

func (c *cluster) namespaceFlag(flags *pflag.FlagSet) {
	flags.StringVar(&c.namespace, "namespace", "", "`name` under which the database is published")
}

// secure adds the TLS and login flags. They come last, as the least used.
func (c *cluster) secure(flags *pflag.FlagSet) {
	c.kafkaTLS.add(flags, "kafka", "Kafka")
	flags.StringVar(&c.mechanism, "kafka-sasl", "", "SASL `mechanism`: plain, scram-sha-256 or scram-sha-512")
	flags.StringVar(&c.kafkaUser, "kafka-username", "", "SASL user `name`")
	flags.StringVar(&c.kafkaPassword, "kafka-password", "", "SASL `password`; better set UNBOTTLE_KAFKA_PASSWORD_FILE")
	c.zooKeeperTLS.add(flags, "zookeeper", "ZooKeeper")
	flags.StringVar(&c.zooKeeperUser, "zookeeper-username", "", "user `name` for digest authentication")
	flags.StringVar(&c.zooKeeperPassword, "zookeeper-password", "", "its `password`; better set UNBOTTLE_ZOOKEEPER_PASSWORD_FILE")
}

// config checks the flags, and returns them as the registry takes them.
func (c *cluster) config(log *slog.Logger) (cfg registry.Config, err error) {
	cfg = registry.Config{Address: c.registry, Logger: log}
	cfg.ZooKeeper = registry.ZooKeeperConfig{Username: c.zooKeeperUser, Password: c.zooKeeperPassword}
	if cfg.ZooKeeper.TLS, err = c.zooKeeperTLS.config(); err != nil {
		return cfg, err
	}
	if cfg.Kafka, err = c.kafkaOptions(); err != nil {
		return cfg, err
	}
	if err := wire.CheckNamespace(c.namespace); err != nil && c.namespace != "" {
		return cfg, usageError{err}
	}
	if err := kafkaio.CheckBrokers(c.brokers); err != nil && len(c.brokers) > 0 {
		return cfg, usageError{err}
	}
	if c.registry != "" {
		unconnected, err := regwriter.New(cfg)
		if err != nil {
			return cfg, usageError{err}
		}
		unconnected.Close()
	}
	return cfg, nil
}

func (c *cluster) adminConfig(log *slog.Logger) (admin.Config, error) {
	cfg, err := c.config(log)
	return admin.Config{Registry: cfg, Namespace: c.namespace, Brokers: c.brokers}, err
}

// open connects to a namespace that must exist.
func (c *cluster) open(ctx context.Context, log *slog.Logger) (*admin.Namespace, error) {
	cfg, err := c.adminConfig(log)
	if err != nil {
		return nil, err
	}
	return admin.Open(ctx, cfg)
}

func (c *cluster) kafkaOptions() (opts []kgo.Opt, err error) {
	if encrypted, err := c.kafkaTLS.config(); err != nil {
		return nil, err
	} else if encrypted != nil {
		opts = append(opts, kgo.DialTLSConfig(encrypted))
	}
	if given := c.mechanism != ""; given != (c.kafkaUser != "") || given != (c.kafkaPassword != "") {
		return nil, usagef("--kafka-sasl, --kafka-username and --kafka-password go together")
	}
	switch login := (scram.Auth{User: c.kafkaUser, Pass: c.kafkaPassword}); strings.ToLower(c.mechanism) {
	case "":
	case "plain":
		opts = append(opts, kgo.SASL(plain.Auth{User: login.User, Pass: login.Pass}.AsMechanism()))
	case "scram-sha-256":
		opts = append(opts, kgo.SASL(login.AsSha256Mechanism()))
	case "scram-sha-512":
		opts = append(opts, kgo.SASL(login.AsSha512Mechanism()))
	default:
		return nil, usagef("%q is not a SASL mechanism: choose plain, scram-sha-256 or scram-sha-512", c.mechanism)
	}
	return opts, nil
}

// tlsFlags are one service's TLS settings.
type tlsFlags struct {
	prefix               string
	enabled              bool
	authority, cert, key string
}

func (t *tlsFlags) add(flags *pflag.FlagSet, prefix, service string) {
	flags.BoolVar(&t.enabled, prefix+"-tls", false, "use TLS for "+service+" (implied by the next three)")
	t.addFiles(flags, prefix, service)
}

func (t *tlsFlags) addFiles(flags *pflag.FlagSet, prefix, service string) {
	t.prefix = prefix
	flags.StringVar(&t.authority, prefix+"-ca", "", "PEM `file` of the authorities to trust for "+service+", instead of the system's")
	flags.StringVar(&t.cert, prefix+"-cert", "", "PEM `file` of a client certificate, for mutual TLS")
	flags.StringVar(&t.key, prefix+"-key", "", "PEM `file` of that certificate's key")
}

// config returns nil if TLS is not asked for.
func (t *tlsFlags) config() (*tls.Config, error) {
	if !t.enabled && t.authority+t.cert+t.key == "" {
		return nil, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.authority != "" {
		pem, err := readTextFile(t.authority)
		if err != nil {
			return nil, usagef("--%s-ca: %w", t.prefix, err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("--%s-ca: %s holds no PEM certificate", t.prefix, t.authority)
		}
	}
	if t.cert+t.key != "" {
		pair, err := t.keyPair()
		if err != nil {
			return nil, usagef("--%s-cert and --%[1]s-key must name a PEM certificate and its unencrypted key: %w", t.prefix, err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}

func (t *tlsFlags) keyPair() (tls.Certificate, error) {
	cert, certErr := readTextFile(t.cert)
	key, keyErr := readTextFile(t.key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}
