// Package django moves a real application to an empty database: Wagtail runs its
// whole history of migrations under traffic, while the producer and the sink are killed.
package django
