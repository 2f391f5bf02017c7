package cli

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func get(address, path string) (code int, body string) {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return response.StatusCode, string(content)
}

// metric returns the first value that is served for a pattern, or -1.
func metric(address, pattern string) float64 {
	_, body := get(address, "/metrics")
	found := regexp.MustCompile(`(?m)^unbottle_` + pattern + `[{,].*} (.+)$`).FindStringSubmatch(body)
	if found == nil {
		return -1
	}
	value, _ := strconv.ParseFloat(found[1], 64) // Prometheus's own encoder wrote it
	return value
}

func metricNames(text string) []string { return metricsOf("producer|consumer|sink", text) }

func metricsOf(families, text string) []string {
	names := regexp.MustCompile(`unbottle_(`+families+`)_\w+`).FindAllString(text, -1)
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func TestMetricsAndHealthOfActiveAndStandby(t *testing.T) {
	p := newPipeline(t)
	p.source = testenv.DatabaseOn(t, testenv.Postgres(t, map[string]string{"max_slot_wal_keep_size": "1GB"}))
	p.source.Exec(t, shopSchema)
	producers, sinks := []string{freeAddress(t), freeAddress(t)}, []string{freeAddress(t), freeAddress(t)}
	answers := func(address, path string, want int) {
		t.Helper()
		p.eventually(path+" to answer "+strconv.Itoa(want), func() bool { code, _ := get(address, path); return code == want })
	}
	shows := func(address, pattern string, want float64) {
		t.Helper()
		p.eventually(pattern, func() bool { return metric(address, pattern) == want })
	}

	apply := p.run("apply TARGET --evolve --listen " + sinks[0])
	answers(sinks[0], "/healthz", 200)
	answers(sinks[0], "/readyz", 503)
	producer := p.stream("--listen " + producers[0])
	p.awaitMirror()
	p.produce("--listen " + producers[1])
	p.run("apply TARGET --listen " + sinks[1])
	for _, address := range slices.Concat(producers, sinks) {
		answers(address, "/readyz", 200)
		answers(address, "/healthz", 200)
	}
	p.source.Exec(t, "INSERT INTO orders VALUES (2), (3)")
	shows(producers[0], "producer_transactions_total", 1)
	shows(producers[1], `producer_phase\{phase="standby"`, 1)
	shows(producers[1], "producer_retained_bytes", -1)
	shows(sinks[0], "sink_transactions_total", 2)
	shows(sinks[1], "sink_standby", 1)
	shows(sinks[1], "consumer_lag_seconds", -1)
	p.eventually("the slot's figures", func() bool { return metric(producers[0], "producer_spare_bytes") > 1<<29 })

	_, ofProducer := get(producers[0], "/metrics")
	_, ofSink := get(sinks[0], "/metrics")
	served := metricNames(ofProducer + ofSink)
	manual, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	equal(t, "the manual's metrics", strings.Join(metricNames(string(manual)), " "), strings.Join(served, " "))
	alerts, err := os.ReadFile("../../deploy/alerts.yml")
	require.NoError(t, err)
	for _, name := range metricNames(string(alerts)) {
		equal(t, "serving the alerts' "+name, slices.Contains(served, name), true)
	}
	equal(t, "the labels", strings.Contains(ofSink, `unbottle_sink_active{sink="`+p.name+`",unbottle_namespace="`+p.name+`"} 1`), true)

	producer.Stop().Exits(exitOK)
	apply.Stop().Exits(exitOK)
	shows(producers[1], `producer_phase\{phase="streaming"`, 1)
	shows(sinks[1], "sink_active", 1)
	p.source.Exec(t, "ALTER TABLE orders ADD extra int; INSERT INTO orders VALUES (4)")
	shows(sinks[1], "sink_waiting", 1)
	p.eventually("the waiting sink's lag", func() bool { return metric(sinks[1], "sink_lag_bytes") > 0 })
	p.target.Exec(t, "ALTER TABLE orders ADD extra int")
	p.awaitMirror()

	// The slot's figures matter most while Kafka is away.
	p.kafka.Close()
	answers(producers[1], "/readyz", 503)
	answers(producers[1], "/healthz", 200)
	p.source.Exec(t, "INSERT INTO items SELECT generate_series(1, 20000)")
	p.eventually("the slot to grow", func() bool { return metric(producers[1], "producer_retained_bytes") > 1<<20 })
}

func TestStatusAndMetricsShowATableThatIsLeftOut(t *testing.T) {
	p := newPipeline(t)
	address := freeAddress(t)
	p.stream("--listen " + address)
	p.source.Exec(t, "CREATE TABLE log (line text)")
	p.eventually("the metric to count it", func() bool { return metric(address, "producer_tables_left_out") == 1 })
	p.run("status").Exits(exitOK, "LEFT OUT", "no usable replica identity on public.log")
	p.source.Exec(t, "ALTER TABLE log ADD PRIMARY KEY (line)")
	p.eventually("the metric to drop it", func() bool { return metric(address, "producer_tables_left_out") == 0 })
	p.run("status").Exits(exitOK).Omits("LEFT OUT")
}
