package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

//go:embed debezium.xml
var debeziumPOM []byte

// connectFlags are the heap and the collector of Kafka's connect-standalone.sh.
var connectFlags = []string{
	"-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
}

// tuning is the usual advice for throughput: larger batches in the connector and
// in its Kafka producer, compression, and no schema inside each message.
var tuning = map[string]string{
	"max.batch.size":                 "8192",
	"max.queue.size":                 "32768",
	"poll.interval.ms":               "50",
	"key.converter":                  jsonConverter,
	"key.converter.schemas.enable":   "false",
	"value.converter":                jsonConverter,
	"value.converter.schemas.enable": "false",

	"producer.override.batch.size":                            "327680",
	"producer.override.linger.ms":                             "50",
	"producer.override.compression.type":                      "lz4",
	"producer.override.enable.idempotence":                    "true",
	"producer.override.max.in.flight.requests.per.connection": "5",
}

const (
	jsonConverter = "org.apache.kafka.connect.json.JsonConverter"
	// warmUpShare of the backlog passes through a worker before it is measured.
	warmUpShare = 4
)

var (
	tunedDebezium = contender{"debezium-tuned", func(ctx context.Context, t *trial) (replay, error) {
		return prepareDebezium(ctx, t, tunedDebeziumFigure, tuning, t.rounds)
	}}
	// The defaults are slow, and no ratio refers to them, so they get one round.
	defaultDebezium = contender{"debezium-default", func(ctx context.Context, t *trial) (replay, error) {
		return prepareDebezium(ctx, t, debeziumFigure, nil, 1)
	}}
)

// A worker is Kafka Connect in standalone mode. It lasts through all its rounds
// to stay warm, and runs a new connector in each.
type worker struct {
	*trial
	process  process
	url      string
	settings map[string]string
}

func prepareDebezium(ctx context.Context, t *trial, figure string, settings map[string]string, rounds int) (_ replay, err error) {
	slots := make([]string, rounds+1) // The last is for warming up.
	for i := range slots {
		if slots[i], err = t.newSlot(ctx); err != nil {
			return nil, err
		}
	}
	w := &worker{trial: t, settings: settings}
	return func(ctx context.Context, round int) error {
		if round >= rounds {
			return nil
		}
		if round == 0 {
			if err := w.boot(ctx); err != nil {
				return err
			}
			if _, err := w.stream(ctx, slots[rounds], t.rows/warmUpShare); err != nil {
				return err
			}
		}
		s, err := w.stream(ctx, slots[round], t.rows+1)
		if err != nil {
			return err
		}
		t.record(figure, s)
		if round == rounds-1 {
			w.process.Kill()
		}
		return nil
	}, nil
}

func (w *worker) boot(ctx context.Context) error {
	java, javaErr := jvm.Java()
	classpath, jarsErr := jvm.Classpath(ctx, debeziumPOM)
	port, portErr := daemon.FreePort()
	if err := errors.Join(javaErr, jarsErr, portErr); err != nil {
		return err
	}
	w.url = "http://" + daemon.Addr(port)
	path := filepath.Join(w.lab.dir, w.lab.newName())
	err := os.WriteFile(path, fmt.Appendf(nil, `bootstrap.servers=%s
listeners=%s
offset.storage.file.filename=%s.offsets
key.converter=%[4]s
value.converter=%[4]s
plugin.discovery=service_load
producer.acks=all
`, w.lab.broker, w.url, path, jsonConverter), 0o600)
	if err != nil {
		return err
	}
	w.process, err = w.start("Kafka Connect", java,
		append(connectFlags, "-cp", classpath, "org.apache.kafka.connect.cli.ConnectStandalone", path)...)
	if err != nil {
		return err
	}
	return await(ctx, func(ctx context.Context) (bool, error) {
		_, err := w.call(ctx, http.MethodGet, "/health", nil)
		return err == nil, nil
	}, w.process)
}

// stream runs a connector on a slot until Kafka has a number of rows. The clock
// starts once the connector holds the slot, so its own start is not counted.
func (w *worker) stream(ctx context.Context, slot string, rows int) (sample, error) {
	topics, err := w.tableTopics(ctx, slot)
	if err != nil {
		return nil, err
	}
	created, err := w.lab.kafka.CreateTopics(ctx, partitionsPerTable, 1, nil, append(topics, slot+".transaction")...)
	if err = errors.Join(err, created.Error(), w.settle(ctx)); err != nil {
		return nil, err
	}
	connector := "/connectors/" + slot
	if _, err := w.call(ctx, http.MethodPut, connector+"/config", w.connectorSettings(slot)); err != nil {
		return nil, err
	}
	if err := await(ctx, w.unlessFailed(connector, w.slotActive(slot, true)), w.process); err != nil {
		return nil, err
	}
	watch, before := w.stopwatch(), cpuSeconds(w.process.PID())
	err = await(ctx, w.unlessFailed(connector, func(ctx context.Context) (bool, error) {
		// Asking more often would take CPU from the worker.
		if err := retry.Sleep(ctx, 5*pollEvery); err != nil {
			return false, err
		}
		_, total, err := w.lab.endOffsets(ctx, topics)
		return total >= int64(rows), err
	}), w.process)
	if err != nil {
		return nil, err
	}
	s, err := watch.read(w.process)
	if err != nil {
		return nil, err
	}
	if _, err := w.call(ctx, http.MethodDelete, connector, nil); err != nil {
		return nil, err
	}
	size, err := w.lab.storedBytes(ctx, slot)
	s[ownCPU], s[bytesPerRow] = s[ownCPU]-before, float64(size)/float64(rows)
	return s, errors.Join(err, await(ctx, w.slotActive(slot, false), w.process))
}

func (w *worker) connectorSettings(slot string) map[string]string {
	settings := map[string]string{
		"connector.class":              "io.debezium.connector.postgresql.PostgresConnector",
		"database.hostname":            w.link.host,
		"database.port":                strconv.Itoa(w.lab.source.Port),
		"database.user":                "postgres",
		"database.dbname":              w.source.name,
		"topic.prefix":                 slot,
		"plugin.name":                  "pgoutput",
		"slot.name":                    slot,
		"publication.name":             publication,
		"publication.autocreate.mode":  "disabled",
		"snapshot.mode":                "no_data",
		"provide.transaction.metadata": "true",
	}
	maps.Copy(settings, w.settings)
	return settings
}

// unlessFailed adds a look at the connector every two seconds, since the worker
// outlives its failure.
func (w *worker) unlessFailed(connector string, done condition) condition {
	looked := time.Now()
	return func(ctx context.Context) (bool, error) {
		if time.Since(looked) > 2*time.Second {
			looked = time.Now()
			status, err := w.call(ctx, http.MethodGet, connector+"/status", nil)
			if err != nil {
				return false, err
			}
			if bytes.Contains(status, []byte(`"FAILED"`)) {
				return false, fmt.Errorf("the connector failed: %s", status)
			}
		}
		return done(ctx)
	}
}

func (w *worker) call(ctx context.Context, method, path string, settings map[string]string) (answer []byte, err error) {
	var body []byte
	if settings != nil {
		if body, err = json.Marshal(settings); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, w.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if answer, err = io.ReadAll(response.Body); err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}
