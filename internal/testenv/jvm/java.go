// Package jvm runs Apache Kafka and ZooKeeper on loopback from their makers'
// jars, which Maven fetches once into the user's cache directory.
package jvm

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

const oldestJava = 17 // Kafka 4 needs it.

// usualJavas finds JDKs that are installed but are not the default.
var usualJavas = []string{
	"/usr/lib/jvm/*/bin/java",
	"/opt/homebrew/opt/openjdk*/bin/java",
	"/usr/local/opt/openjdk*/bin/java",
}

// compilerModule appears only in a JDK, which can also run source files.
var compilerModule = regexp.MustCompile(`jdk\.compiler@(\d+)`)

// Java returns the java program of a JDK of version 17 or later, looking in
// $JAVA_HOME, on PATH and in the usual folders.
func Java() (string, error) {
	var candidates []string
	if home := os.Getenv("JAVA_HOME"); home != "" {
		candidates = append(candidates, filepath.Join(home, "bin", "java"))
	}
	candidates = append(candidates, "java")
	for _, pattern := range usualJavas {
		matches, _ := filepath.Glob(pattern) // It fails only on a malformed pattern.
		candidates = append(candidates, matches...)
	}
	for _, java := range candidates {
		if jdkVersion(java) >= oldestJava {
			return exec.LookPath(java)
		}
	}
	return "", errors.New("no JDK of version 17 or later found: run `make deps`, or install one and set JAVA_HOME")
}

// jdkVersion returns the major version, or 0 if java is not a working JDK.
func jdkVersion(java string) int {
	modules, _ := exec.Command(java, "--list-modules").Output()
	match := compilerModule.FindSubmatch(modules)
	if match == nil {
		return 0
	}
	version, _ := strconv.Atoi(string(match[1]))
	return version
}

// Needs lists the programs that this package runs.
func Needs() []prereq.Need {
	return []prereq.Need{{
		Name: "Java 17 or later",
		Check: func() error {
			_, err := Java()
			return err
		},
		Packages: map[string]string{
			"apt-get": "default-jdk-headless",
			"dnf":     "java-21-openjdk-devel",
			"apk":     "openjdk21-jdk",
			"pacman":  "jdk-openjdk",
			"brew":    "openjdk",
		},
	}, {
		Name:     "Maven",
		Check:    prereq.OnPath("mvn"),
		Packages: map[string]string{"apt-get": "maven", "dnf": "maven", "apk": "maven", "pacman": "maven", "brew": "maven"},
	}}
}
