module example.com/custom

go 1.26.0
