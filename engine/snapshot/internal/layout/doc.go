// Package layout says where every byte of a generation is: which rank copies it, which machine keeps it, and which
// machine has its parity. It has only values and pure functions, so ranks and keepers that start from the same
// declarations reach the same answers without talking.
package layout
