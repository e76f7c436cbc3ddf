# Shared by the scripts that write the reference values. Run each from the project's root.
suppressMessages({library(jsonlite); library(splines)})
example <- function(name) read.csv(file.path("src/betahat/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
survey <- function() read.csv("tests/reference/survey.csv", stringsAsFactors = TRUE)
save_reference <- function(values, name) {
  lines <- vapply(values, toJSON, "", digits = NA, auto_unbox = TRUE, na = "null")
  body <- paste0(vapply(names(values), toJSON, "", auto_unbox = TRUE), ": ", lines, collapse = ",\n")
  writeLines(c("{", body, "}"), file.path("tests/reference", paste0(name, ".json")))
}
