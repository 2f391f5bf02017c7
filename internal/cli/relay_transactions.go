package cli

import (
	"bufio"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/relay/transactions"
)

const transactionsFormat = "transactions"

// partLimit is the flag that relay and tail share for the format transactions.
type partLimit struct{ bytes byteSize }

func (p *partLimit) add(flags *pflag.FlagSet) {
	p.bytes = 1 << 20
	flags.Var(&p.bytes, "part-bytes", "with --format transactions, the size past which a transaction comes in parts")
}

func (p *partLimit) check() error {
	if p.bytes < 1<<10 || p.bytes > 16<<20 {
		return usagef("--part-bytes takes 1kB to 16MB, not %s", &p.bytes)
	}
	return nil
}

var topicName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,248}$`)

func (r *relayer) chooseTransactions(cfg *relay.Config) error {
	rest, within := strings.CutPrefix(r.topic, r.namespace+".")
	switch {
	case r.topic == "":
		return usagef("--format transactions needs --topic")
	case !topicName.MatchString(r.topic):
		return usagef("%q cannot be the topic: begin with a letter or a digit, and go on with those, dots, hyphens and underscores", r.topic)
	case within && (strings.HasPrefix(rest, "_") || strings.Contains(rest, ".")) || r.topic == wire.SingleTopic(r.namespace):
		return usagef("the namespace may need the topic %s itself: choose another, such as %s-transactions", r.topic, r.namespace)
	case r.debezium.compact || len(r.debezium.asText) > 0:
		return usagef("--compact and --as-text need --format debezium")
	}
	cfg.Open = transactions.Config{Topic: r.topic, Topics: r.topics, PartBytes: int(r.parts.bytes)}.Open
	return r.parts.check()
}

// writeParts prints each part as a line.
func writeParts(limit byteSize) func(*bufio.Writer, *unbottle.Transaction) error {
	encoder := transactions.NewEncoder(int(limit) - 1)
	return func(w *bufio.Writer, txn *unbottle.Transaction) error {
		return encoder.Encode(txn, "", func(part transactions.Part) error {
			if _, err := w.Write(part.JSON); err != nil {
				return err
			}
			return w.WriteByte('\n')
		})
	}
}
