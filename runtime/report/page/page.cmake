# The HTML report works offline, so it carries Chart.js (MIT licence), taken from the system's copy.
find_path(CHART_JS_DIR chart.min.js HINTS /usr/share/javascript/chart.js REQUIRED)
embed_files(tonga_core report_charts ${CHART_JS_DIR} chart.min.js)
embed_files(tonga_core report_page ${CMAKE_CURRENT_LIST_DIR}
  page.html page.css data.js timeline.js charts.js table.js lists.js)
