load_from:
  - python_module:
      module_name: examples.flights.definitions
      working_directory: .
      location_name: flights
