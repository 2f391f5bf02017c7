//go:build ecosystem

package ecosystem

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/cli"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

const bankDir = "../../examples/bank/"

// bankProgram is a relay or a reader.
type bankProgram struct {
	*daemon.Process
	log string
}

func startBankProgram(t *testing.T, program string, args ...string) bankProgram {
	log := filepath.Join(t.TempDir(), "log")
	process, err := daemon.Start(exec.Command(program, args...), daemon.Options{Log: log, KillSignal: syscall.SIGKILL})
	require.NoError(t, err)
	p := bankProgram{process, log}
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			said := p.said()
			t.Logf("%s:\n%s", filepath.Base(program), said[max(0, len(said)-1500):])
		}
	})
	return p
}

func (p bankProgram) said() string {
	text, _ := os.ReadFile(p.log) // an empty text fails the caller's check
	return string(text)
}

func bankFile(t *testing.T, name string) []byte {
	content, err := os.ReadFile(bankDir + name)
	require.NoError(t, err)
	return content
}

// compileBank returns the classpath of Bank, which must compile without a warning.
func compileBank(t *testing.T) string {
	jars, err := filepath.Glob(testenv.Classpath(t, bankFile(t, "pom.xml")))
	require.NoError(t, err)
	classes := t.TempDir()
	classpath := strings.Join(append(jars, classes), string(filepath.ListSeparator))
	said, err := exec.Command(testenv.Java(t), "-m", "jdk.compiler/com.sun.tools.javac.Main",
		"-Xlint:all", "-Werror", "-cp", classpath, "-d", classes, bankDir+"Bank.java").CombinedOutput()
	require.NoError(t, err, "%s", said)
	return classpath
}

func TestStockClientsGetWholeTransactionsWhileTheRelayIsKilled(t *testing.T) {
	const kills, patience = 8, 5 * time.Minute
	brokers, source, name := testenv.Kafka(t), testenv.Database(t), testenv.Namespace(t)
	python, classpath, binary, topic := testenv.Python(t), compileBank(t), testenv.Binary(t), name+"-transactions"
	where := " --registry kafka://" + brokers[0] + " --namespace " + name
	// The snapshot, and a transaction over all accounts, each take several Kafka transactions.
	source.Exec(t, string(bankFile(t, "schema.sql"))+"INSERT INTO accounts SELECT generate_series(101, 100000)")
	command.Main(cli.Run).Start(t, "produce --source "+source.URL+" --brokers "+brokers[0]+where).Await("msg=streaming")
	client, err := kafkaio.Dial(t.Context(), brokers, nil)
	require.NoError(t, err)
	defer client.Close()
	_, err = client.EnsureTopic(t.Context(), topic, kafkaio.TopicSpec{Partitions: 1})
	require.NoError(t, err)
	readers := []bankProgram{
		startBankProgram(t, python, bankDir+"bank.py", brokers[0], topic),
		startBankProgram(t, testenv.Java(t), "-XX:+UseSerialGC", "-cp", classpath, "Bank", brokers[0], topic),
	}
	startRelay := func() bankProgram {
		return startBankProgram(t, binary, strings.Fields("relay --format transactions --part-bytes 64kB --topic "+topic+where)...)
	}
	checkpoint := func() state.Checkpoint {
		at, _ := state.Last(t.Context(), client, state.Topic(name, topic)) // its topic is not there at first
		return at
	}
	work := func() {
		var script strings.Builder
		for i := range 100 {
			if fmt.Fprintf(&script, "BEGIN; CALL transfer(%d, %d, %d);", 1+rand.N(100), 1+rand.N(100), rand.N(1000)); i == 50 {
				script.WriteString("UPDATE accounts SET balance = balance + id % 2 * 2 - 1;")
			}
			script.WriteString("COMMIT;")
		}
		source.Exec(t, script.String())
	}

	inParts := 0
	active := startRelay()
	for round := range kills {
		before := checkpoint()
		testenv.Eventually(t, patience, "a relay to take over", func() bool { return strings.Contains(active.said(), "now the active one") })
		if round > 0 { // the first is killed within the snapshot
			work()
		}
		end, err := unbottle.ParseLSN(source.LSN(t))
		require.NoError(t, err)
		testenv.Eventually(t, patience, "progress", func() bool {
			at := checkpoint()
			if at.Partial != nil {
				return before.Partial == nil || *at.Partial != *before.Partial
			}
			return at.Position != before.Position && (round%2 == 1 || at.Position.LSN() >= end)
		})
		if round == kills/2 { // it wakes up with a successor at work
			require.NoError(t, syscall.Kill(active.PID(), syscall.SIGSTOP))
			standby := startRelay()
			testenv.Eventually(t, patience, "its successor", func() bool { return strings.Contains(standby.said(), "now the active one") })
			require.NoError(t, syscall.Kill(active.PID(), syscall.SIGCONT))
			testenv.Eventually(t, patience, "it to stand by", func() bool { return strings.Contains(active.said(), "standing by") })
			require.Equal(t, 1, strings.Count(standby.said(), "now the active one"), "the successor was fenced in turn")
			standby.Kill()
			testenv.Eventually(t, patience, "it to take over", func() bool { return strings.Count(active.said(), "now the active one") == 2 })
		}
		active.Kill()
		if checkpoint().Partial != nil {
			inParts++
		}
		active = startRelay()
	}
	t.Logf("%d of %d kills left a transaction written in part", inParts, kills)
	require.Positive(t, inParts)

	source.Exec(t, "CALL transfer(1, 2, 3)")
	last := source.Query(t, `SELECT format('transfer %s: %s accounts, %s owed', (SELECT transfers FROM counter), count(*), sum(greatest(balance, 0))) FROM accounts`)
	for _, reader := range readers {
		testenv.Eventually(t, patience, last, func() bool { return !reader.Running() || strings.HasSuffix(reader.said(), last+"\n") })
		require.True(t, reader.Running(), "a reader found a fault")
		require.Equal(t, 1, strings.Count(reader.said(), "transfer 0:"), "the snapshot")
	}
	t.Log(last)
}
