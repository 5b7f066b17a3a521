// Go turns a SIGSEGV into a panic, from which a program may recover.
package main

import "C"

var nowhere *int

func survives() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	*nowhere = 1
	return false
}

//export Recover
func Recover(times C.int) (count C.int) {
	for ; times > 0; times-- {
		if survives() {
			count++
		}
	}
	return count
}

func main() {}
