package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/internal/testenv/golden"
	"github.com/unbottle/unbottle/producer"
)

func TestFlagsAndDefaultsAreKept(t *testing.T) {
	var all strings.Builder
	for _, c := range (&app{stdout: io.Discard}).root().Commands() {
		c.Flags().VisitAll(func(flag *pflag.Flag) {
			fmt.Fprintln(&all, strings.TrimSpace(c.Name()+" --"+flag.Name+" "+flag.DefValue))
		})
	}
	golden.Check(t, "flags.txt", all.String())
}

func TestExitCodes(t *testing.T) {
	for err, want := range map[error]int{
		nil:                          0,
		errFound:                     1,
		usagef("wrong"):              2,
		errors.New("failed"):         3,
		producer.ErrCannotResume:     4,
		unbottle.ErrPositionExpired:  4,
		unbottle.ErrPositionMismatch: 4,
		unbottle.ErrNamespaceGone:    4,
		&unbottle.DataLossError{}:    4,
		&pgsink.DriftError{}:         4,
	} {
		if err != nil {
			err = fmt.Errorf("wrapped: %w", err)
		}
		a := &app{stdout: io.Discard, stderr: newScreen(io.Discard), log: slog.Default(), started: true}
		equal(t, fmt.Sprint("the code of ", err), a.exit(t.Context(), a.root(), err), want)
	}
	equal(t, "the code of an interruption", exitInterrupted, 130)
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	dead := freeAddress(t)
	where, url := " --registry kafka://"+dead+" --namespace shop ", "postgres://me:hunter2@"+dead+"/db"
	produce := "produce" + where + "--source " + url + " --brokers " + dead
	for line, want := range map[string]string{
		"stauts":                                             "Did you mean this?\n  status",
		url:                                                  "me:***@",
		"status" + where + url:                               "takes only flags",
		"status":                                             `"namespace" not set`,
		"status" + where + "--namespace=":                    "--namespace is empty",
		"status" + where + "--target=":                       "--target is empty",
		"status" + where + "--namespace Shop":                "lower-case letters",
		"status" + where + "--registry " + url:               "zk:// or kafka://",
		"status" + where + "--brokers " + url:                "is not HOST:PORT",
		"status" + where + "--log-format xml":                "text or json",
		"status" + where + "--kafka-password hunter2":        "go together",
		"status" + where + "--kafka-ca absent.pem":           "--kafka-ca: open absent.pem",
		"status" + where + "--kafka-ca root.go":              "holds no PEM certificate",
		"status" + where + "--zookeeper-cert root.go":        "--zookeeper-key must name",
		"tail" + where + "--until " + url:                    "is not an LSN",
		"tail" + where + "--until password=hunter2":          "is not an LSN",
		"tail" + where + "--from yesterday":                  "--from takes",
		"tail" + where + "--tables a.b.c":                    "not a table name",
		"tail" + where + "--memory-bytes lots":               "such as 512kB",
		"apply" + where + "--target postgres://me:hunter2@[": "connection string is not valid",
		"apply" + where + "--target dbname=a --from now":     "snapshot or fresh-snapshot",
		"doctor":           "at least one of",
		"doctor --source=": "--source is empty",
		"drop" + where:     "--without-source",
		"position --sink a --skip 1/0 --target " + url:      "needs --registry",
		"position --sink a --reset --set x --target " + url: "none of the others",
		"dev --listen 9092":                   "HOST:PORT",
		produce + " --tables ,":               "--tables is empty",
		produce + " --partitions 0":           "1 or more",
		produce + " --retention soon":         "such as 90m",
		produce + " --keyless yes":            "not a keyless policy",
		produce + " --schema-registry " + url: "schema registry's URL",
	} {
		start(t, line).Exits(exitUsage, want, "--help`").Omits("hunter2")
	}
}

func TestVersionHelpAndCompletion(t *testing.T) {
	start(t, "--version").Exits(exitOK, "unbottle "+buildVersion()+"\n")
	start(t, "help").Exits(exitOK, "Exit codes:", "Look after:")
	start(t, "completion bash").Exits(exitOK, "__start_unbottle")
	start(t, "__complete sna").Exits(exitOK, "snapshot")
	start(t, "__complete produce --keyless", "").Exits(exitOK, "refuse\nfull\nallow\n")
	start(t, "__complete tail --log-format", "").Exits(exitOK, "text\njson\n")
}

func TestFlagsComeFromTheEnvironmentAndFiles(t *testing.T) {
	registry := "kafka://" + testenv.FakeKafka(t).ListenAddrs()[0]
	file := filepath.Join(t.TempDir(), "registry")
	t.Setenv("UNBOTTLE_REGISTRY_FILE", file)
	start(t, "namespaces").Exits(exitUsage, "UNBOTTLE_REGISTRY_FILE: open")
	require.NoError(t, os.WriteFile(file, []byte(registry+", \r\n"), 0o600))
	t.Setenv("UNBOTTLE_JSON", "true")
	equal(t, "an empty registry", start(t, "namespaces").Exits(exitOK).Stdout(), "[]\n")

	t.Setenv("UNBOTTLE_REGISTRY", "wrong")
	start(t, "namespaces").Exits(exitUsage, "does not start with")
	start(t, "namespaces --json=false --registry "+registry).Exits(exitOK, "NAMESPACE")
	t.Setenv("UNBOTTLE_JSON", "perhaps")
	start(t, "namespaces").Exits(exitUsage, "UNBOTTLE_JSON")
}

func TestUnreachableServersAreNamed(t *testing.T) {
	p, dead := newPipeline(t), freeAddress(t)
	url := "postgres://me:hunter2@" + dead + "/db"
	// The namespace does not exist, so apply would otherwise wait for it.
	apply := p.run("apply --log-format json --target " + url)
	source, brokers := p.produce("--source "+url), p.run("produce SOURCE --brokers "+dead)
	source.Exits(exitFailed, "connect to the source", "check the host and port").Omits("hunter2", `\t`)
	brokers.Exits(exitFailed, "reach Kafka at "+dead)
	apply.Exits(exitFailed, "connect to the target").Omits("hunter2")
	for line := range strings.Lines(apply.Output()) {
		equal(t, "being JSON: "+line, json.Valid([]byte(line)), true)
	}
	start(t, "status --namespace shop --registry zk://"+dead).Exits(exitFailed, "reach ZooKeeper")
}

func TestSignalsEndTheProgramCleanly(t *testing.T) {
	p := newPipeline(t)
	for signal, run := range map[syscall.Signal]struct {
		line string
		code int
	}{syscall.SIGTERM: {"tail", exitOK}, syscall.SIGINT: {"tail --until 1/0", exitInterrupted}} {
		cmd := exec.CommandContext(t.Context(), testenv.Binary(t), strings.Fields(run.line+p.where)...)
		stderr, err := cmd.StderrPipe()
		require.NoError(t, errors.Join(err, cmd.Start()))
		defer time.AfterFunc(command.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		_, err = stderr.Read(make([]byte, 1)) // it says that it waits for the namespace
		require.NoError(t, errors.Join(err, cmd.Process.Signal(signal)))
		_ = cmd.Wait()
		equal(t, "the exit code after "+signal.String(), cmd.ProcessState.ExitCode(), run.code)
	}
}

func TestDevKeepsItsTopics(t *testing.T) {
	p, address := newPipeline(t), freeAddress(t)
	p.brokers, p.where = address, " --registry kafka://"+address+" --namespace "+p.name
	line := "dev --listen " + address + " --data-dir " + t.TempDir()
	dev := start(t, line).Await("--registry kafka://" + address)
	start(t, line).Exits(exitFailed, "a free HOST:PORT")
	p.stream("").Stop().Exits(exitOK)
	dev.Stop().Exits(exitOK)
	start(t, line).Await("Listening")
	p.run("tail --until 0/0").Exits(exitOK, "note=first")
}
