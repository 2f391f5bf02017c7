package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

// ticksPerSecond is the unit of CPU time in /proc.
const ticksPerSecond = 100

// cpuSeconds is the CPU time of some processes and their children, live or ended.
func cpuSeconds(pids ...int) float64 {
	wanted := map[string]bool{}
	for _, pid := range pids {
		wanted[strconv.Itoa(pid)] = true
	}
	var ticks float64
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // It fails only on a malformed pattern.
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			continue // The process has just ended.
		}
		// After the name come the state and the parent, and later four times.
		stat := string(data)
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) >= 15 && (wanted[filepath.Base(filepath.Dir(path))] || wanted[fields[1]]) {
			for _, field := range fields[11:15] {
				n, _ := strconv.ParseFloat(field, 64)
				ticks += n
			}
		}
	}
	return ticks / ticksPerSecond
}

// procValue returns what follows "name:" in a file of /proc.
func procValue(path, name string) string {
	data, _ := os.ReadFile(path) // A missing file has no values.
	return firstMatch(`(?m)^`+name+`\s*:\s*(.+)`, string(data))
}

func procMegabytes(path, name string) (float64, error) {
	kilobytes, err := strconv.ParseFloat(strings.TrimSuffix(procValue(path, name), " kB"), 64)
	if err != nil {
		return 0, fmt.Errorf("read %s from %s: %w", name, path, err)
	}
	return kilobytes / 1024, nil
}

func firstMatch(pattern, text string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return "unknown"
}

// describe notes the hardware and the versions.
func (l *lab) describe(ctx context.Context) error {
	memory, err := procMegabytes("/proc/meminfo", "MemTotal")
	if err != nil {
		return err
	}
	java, err := jvm.Java()
	if err != nil {
		return err
	}
	javaVersion, err := exec.CommandContext(ctx, java, "--version").Output()
	if err != nil {
		return err
	}
	// The broker has its jars open, and their names carry its version.
	var jars string
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", l.kafkaPID))
	for _, file := range files {
		path, _ := os.Readlink(file) // It may have been closed since.
		jars += path + "\n"
	}
	link := "on loopback, since no network namespace could be made"
	if l.apart {
		link = "behind a veth pair"
	}
	l.setting = fmt.Sprintf("%d cores (%s), %.0f GB, %s/%s; Postgres %s, Kafka %s, Debezium %s, Java %s, %s. The source is %s. Rounds for each median: %d.",
		runtime.NumCPU(), procValue("/proc/cpuinfo", "model name"), memory/1024, runtime.GOOS, runtime.GOARCH,
		firstMatch(`(\S+)`, l.source.admin.PgConn().ParameterStatus("server_version")),
		firstMatch(`kafka-server-([\d.]+)\.jar`, jars),
		firstMatch(`debezium-connector-postgres</artifactId>\s*<version>(.+)<`, string(debeziumPOM)),
		firstMatch(`\S+ (\S+)`, string(javaVersion)), runtime.Version(), link, l.rounds)
	return nil
}
