// Package examples has only tests. They build the programs in examples/, run
// them against real servers and check what comes out.
package examples
